//! Runs the set-up and teardown functions of a test's module and of the modules around it.

use crate::test::phase::Phase;
use crate::test::registry::{Fixture, Stage, Test};
use crate::test::report::{self, Bucket};

/// The test's fixtures of one stage, each once: outermost first for set-up, last for teardown.
fn in_order(fixtures: &[Fixture], test: &Test, stage: Stage, visit: &mut dyn FnMut(&Fixture)) {
    let rank = |(index, fixture): (usize, &Fixture)| match stage {
        Stage::Setup => (fixture.module.len(), index),
        Stage::Teardown => (!fixture.module.len(), index),
    };
    let mut done = None;
    loop {
        let own = fixtures.iter().enumerate();
        let own = own.filter(|(_, fixture)| fixture.stage == stage && fixture.covers(test));
        let next = own.map(rank).filter(|&rank| Some(rank) > done).min();
        let Some((_, index)) = next else { return };
        visit(&fixtures[index]);
        done = next;
    }
}

/// Runs the test's fixtures of one stage. After set-up, says whether the body may run.
pub fn run_stage(fixtures: &[Fixture], test: &Test, stage: Stage) -> bool {
    let may_go_on = || matches!(report::standing(), Bucket::Passed | Bucket::Pending);
    in_order(fixtures, test, stage, &mut |fixture| match stage {
        Stage::Setup if may_go_on() => {
            Phase::Setup.enter();
            fixture.run.call();
        }
        Stage::Setup => {}
        Stage::Teardown => {
            Phase::Teardown.enter();
            fixture.run.call();
            super::one_test::clean_up();
        }
    });
    may_go_on()
}
