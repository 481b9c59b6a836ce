//! Correct code that a search must pass, and searches that must be complete.

use alloc::vec::Vec;
use core::hint::spin_loop;
use core::sync::atomic::{AtomicBool, AtomicU32, AtomicU64, Ordering::SeqCst};

use kernel_example::arch::cpu::{self, MAX_CPUS};
use kernel_example::sched::{Lock, NoPreemption, thread};
use kharness::race::{Explorer, explore};
use kharness::{check, check_eq, check_ne};

/// How many orders of three steps on each side a search reaches.
fn orders(explorer: Explorer) -> u32 {
    let seen = AtomicU64::new(0);
    let side = |is_b: u32| {
        move |(clock, order): &(AtomicU32, [AtomicU32; 2])| {
            for _ in 0..3 {
                order[is_b as usize].fetch_or(1 << clock.fetch_add(1, SeqCst), SeqCst);
            }
        }
    };
    explorer.explore(Default::default, side(0), side(1), |(_, order)| {
        seen.fetch_or(1 << order[1].load(SeqCst), SeqCst);
    });
    seen.load(SeqCst).count_ones()
}

#[kharness::test]
fn every_order_within_the_bound_is_reached() {
    let reached = [0, 1, 2, 3, 4].map(|most| orders(Explorer::new().preemptions(most)));
    check_eq!(reached, [2, 6, 14, 18, 20]);
}

#[kharness::test]
fn a_small_budget_runs_out() {
    check_eq!(orders(Explorer::new().budget(5).allow_incomplete()), 5);
}

#[kharness::test(requires = "smp")]
fn per_cpu_data_is_not_shared() {
    type Counters = ([AtomicU32; MAX_CPUS], AtomicU32, [AtomicU64; MAX_CPUS]);
    let count = |(own, total, tasks): &Counters| {
        let _stay = NoPreemption::new();
        let seen = own[cpu::index()].load(SeqCst);
        total.fetch_add(1, SeqCst);
        own[cpu::index()].store(seen + 1, SeqCst);
        tasks[cpu::index()].store(cpu::task(), SeqCst);
        check_eq!(cpu::preemption_holds(), 1);
    };
    explore(Counters::default, count, count, |(own, _, tasks)| {
        check_eq!([0, 1].map(|cpu| own[cpu].load(SeqCst)), [1, 1]);
        check_ne!(tasks[0].load(SeqCst), tasks[1].load(SeqCst));
    });
}

#[kharness::test]
fn a_side_can_poll_under_a_lock() {
    let poll = |flag: &Lock<bool>| while !*flag.lock() {};
    explore(
        || Lock::new(false),
        poll,
        |flag| *flag.lock() = true,
        |_| (),
    );
}

#[kharness::test]
fn a_lock_can_swap_without_pausing() {
    let add = |(locked, sum): &(AtomicBool, AtomicU32)| {
        while locked.swap(true, SeqCst) {}
        sum.store(sum.load(SeqCst) + 1, SeqCst);
        locked.store(false, SeqCst);
    };
    explore(Default::default, add, add, |(_, sum)| {
        check_eq!(sum.load(SeqCst), 2)
    });
}

#[kharness::test]
fn sides_can_take_turns() {
    let play = |parity: u32| {
        move |ball: &AtomicU32| {
            for round in 0..3 {
                while ball.load(SeqCst) != 2 * round + parity {
                    spin_loop();
                }
                ball.fetch_add(1, SeqCst);
            }
        }
    };
    explore(AtomicU32::default, play(0), play(1), |ball| {
        check_eq!(ball.load(SeqCst), 6)
    });
}

#[kharness::test]
fn a_wait_can_count_its_spins() {
    let wait = |flag: &AtomicBool| {
        let mut spins = 0u64;
        while !flag.load(SeqCst) {
            spins = core::hint::black_box(spins + 1);
            spin_loop();
        }
    };
    explore(
        AtomicBool::default,
        wait,
        |flag| flag.store(true, SeqCst),
        |_| (),
    );
}

#[kharness::test]
fn long_private_work_adds_no_schedule() {
    let work = |total: &AtomicU32| {
        let mut table = alloc::vec![1; 1000];
        total.fetch_add(core::hint::black_box(&mut table).iter().sum(), SeqCst);
    };
    explore(AtomicU32::default, work, work, |total| {
        check_eq!(total.load(SeqCst), 2000)
    });
}

/// How a growing vector is copied depends on where its blocks lie, which is no first use.
#[kharness::test]
fn sides_can_grow_a_vector() {
    let push = |list: &Lock<Vec<u64>>| (0..3).for_each(|item| list.lock().push(item));
    let verify = |list: &Lock<Vec<u64>>| check_eq!(list.lock().len(), 6);
    explore(|| Lock::new(Vec::new()), push, push, verify);
}

#[kharness::test(requires = "smp")]
fn verify_can_use_the_second_cpu() {
    let count = |count: &AtomicU32| _ = count.fetch_add(1, SeqCst);
    explore(AtomicU32::default, count, count, |_| {
        check!(thread::spawn_on(1, cpu::index).is_ok_and(|thread| thread.join() == 1));
    });
}
