//! Feeds a live console to a decoder, and ends the run when a time limit passes.

use std::time::{Duration, Instant};

use super::crash_patterns::fatal_line;
use super::rules::Stage;
use super::{Decoder, Ending, Options};
use crate::error::{Error, Result};
use crate::machine::{Machine, Reading, Stop};
use crate::outcome::{Finding, Update};

/// Starts a machine whose image is not ours, and judges its console. An emulator's exit code
/// proves nothing, and is not judged. The caller stops the machine by dropping it.
pub fn run(
    machine: &mut dyn Machine,
    options: &Options,
    updates: &mut dyn FnMut(Update),
) -> Result<()> {
    let linger = options.linger.unwrap_or(Duration::from_secs(2));
    let mut decoder = Decoder::new(options, updates);
    let ending = watch(machine, &mut decoder, [linger, linger])?;
    decoder.flush();
    let console = decoder.out.log.clone().take();
    if ending != Ending::Interrupted && !decoder.rules.has_begun() && fatal_line(&console).is_none()
    {
        let stderr = machine.stderr();
        return Err(Error::cannot_run(
            format!("{ending} before any test output appeared\n{console}{stderr}"),
            "check that the image boots on this machine, and prints its results on the first \
             serial port as ZTest, KTAP, TAP or a summary line",
        ));
    }
    let reset = ending == Ending::Stopped(Stop::Reset);
    if reset && !options.allow_reset && decoder.rules.would_reset_unannounced() {
        decoder.out.problems.push(Finding::problem(
            "the machine reset after the results, without a word, as it does on a triple fault\n\
             help: if that is how this kernel exits, pass --allow-reset",
        ));
    }
    let killed = matches!(ending, Ending::Stopped(stop) if stop.is_crash());
    decoder.finish(ending, killed);
    Ok(())
}

/// Like [`run`], for a program whose exit code counts. Says how it stopped, unless we stopped it.
pub fn run_program(
    program: &mut dyn Machine,
    options: &Options,
    updates: &mut dyn FnMut(Update),
) -> Result<Option<Stop>> {
    // One that still prints may be tidying up, and its exit code is worth a longer wait.
    let lingers = options.linger.map_or([options.timeout; 2], |linger| {
        [linger, linger.saturating_mul(4)]
    });
    let mut decoder = Decoder::new(options, updates);
    let ending = watch(program, &mut decoder, lingers)?;
    let stop = match ending {
        Ending::Stopped(stop) => Some(stop),
        _ => None,
    };
    decoder.finish(ending, stop.is_some_and(|stop| stop != Stop::Exited(0)));
    Ok(stop)
}

/// After the verdict, output renews the linger time, up to `longest_linger` in all.
fn watch(
    machine: &mut dyn Machine,
    decoder: &mut Decoder,
    [linger, longest_linger]: [Duration; 2],
) -> Result<Ending> {
    const POLL_INTERVAL: Duration = Duration::from_millis(100);
    machine.start(&[])?;
    let options = decoder.out.options;
    let mut buffer = vec![0; 64 * 1024];
    let (mut last_progress, mut over_since) = (Instant::now(), None);
    let (mut last_output, mut repeating_since) = (last_progress, None);
    Ok(loop {
        let stage = decoder.rules.stage(&decoder.out);
        let (taken, distinct) = (decoder.rules.taken.total, decoder.rules.taken.distinct);
        if stage == Stage::Booting && last_progress.elapsed() >= options.boot_timeout {
            last_progress += machine.take_cpu_wait();
        }
        over_since = (stage == Stage::Over).then(|| over_since.unwrap_or_else(Instant::now));
        let (since, allowed) = match (over_since, stage) {
            // The first test of that run may print nothing until it has ended.
            (Some(since), _) if options.linger.is_none() && decoder.rules.awaits_further_run() => {
                (since, linger.saturating_add(options.timeout))
            }
            (Some(since), _) => {
                let printed_for = last_output.saturating_duration_since(since);
                (
                    since,
                    linger.saturating_add(printed_for).min(longest_linger),
                )
            }
            (None, Stage::Booting) => (last_progress, options.boot_timeout),
            (None, _) => (last_progress, options.timeout),
        };
        let left = allowed.saturating_sub(since.elapsed());
        match machine.read(&mut buffer, left.min(POLL_INTERVAL))? {
            Reading::Bytes(count) => {
                // The time that our own reader takes, such as a pager, is not the guest's.
                let shown = Instant::now();
                decoder.feed(&buffer[..count]);
                last_output = Instant::now();
                let held_up = last_output - shown;
                if held_up > POLL_INTERVAL {
                    last_progress += held_up;
                    over_since = over_since.map(|since| since + held_up);
                    repeating_since = None;
                }
            }
            Reading::Quiet => {}
            Reading::Stopped(Stop::Reset) if options.expect_reboot && stage != Stage::Over => {
                decoder.flush();
                machine.reset()?;
            }
            Reading::Stopped(stop) => break Ending::Stopped(stop),
        }
        if options.cancel.is_cancelled() {
            break Ending::Interrupted;
        } else if decoder.rules.taken.total != taken {
            (last_progress, over_since) = (Instant::now(), None);
            repeating_since = (decoder.rules.taken.distinct == distinct)
                .then(|| repeating_since.unwrap_or(last_progress));
            if repeating_since.is_some_and(|since| last_progress - since > options.timeout) {
                decoder.out.problems.push(Finding::problem(
                    "the console only repeats itself, as in a boot loop\n\
                     help: if the tests are meant to run again, raise --timeout",
                ));
                break Ending::TimedOut(options.timeout);
            }
        } else if decoder.rules.stage(&decoder.out) != stage {
            continue;
        } else if left.is_zero() && stage == Stage::Over && !options.must_exit {
            (decoder.out.updates)(Update::Notice(format!(
                "ended the guest, which still ran {allowed:.1?} after its verdict"
            )));
            break Ending::Dismissed;
        } else if left.is_zero() {
            if stage == Stage::Over {
                let why = "the simulator did not exit after its verdict: if it is only slow, \
                           raise --linger or KHARNESS_LINGER";
                (decoder.out.updates)(Update::Notice(why.into()));
            }
            break Ending::TimedOut(allowed);
        }
    })
}
