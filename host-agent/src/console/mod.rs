//! Verdicts from consoles that print text: ZTest, KTAP and TAP, and the summary line.
//!
//! A [`Decoder`] is a pure function of bytes. [`run`] feeds it from a machine and keeps the time.

mod clues;
mod crash_patterns;
mod decoder;
mod ktap;
mod lines;
mod own_text;
mod repeats;
pub mod simulator;
mod summary;
mod transcript;
mod ztest;

use std::time::{Duration, Instant};

use crate::error::{Error, Result};
use crate::machine::{Machine, Reading, Stop};
use crate::os::Cancel;
use crate::outcome::Update;
pub use decoder::Decoder;
use decoder::Stage;
pub use transcript::Ending;

/// How a console is watched and judged.
#[derive(Clone, Debug)]
pub struct Options {
    /// The time for each test.
    pub timeout: Duration,
    /// The time until the first line of a known format.
    pub boot_timeout: Duration,
    /// Text that must appear for a pass. It stands in for ZTest's own.
    pub success_signature: Option<String>,
    /// Whether a run may pass though the console reports a fault.
    pub ignore_faults: bool,
    /// Whether a test may reset the machine, so that the run begins again.
    pub expect_reboot: bool,
    /// Whether a reset after the verdict is a way to exit, and no triple fault.
    pub allow_reset: bool,
    /// How long a guest may run on after its verdict, so that a late fault or exit code is seen.
    /// The default is 2 s for a machine, and the timeout for a program.
    pub linger: Option<Duration>,
    /// Whether a program that has not exited after the linger time has hung.
    pub must_exit: bool,
    /// Ends the run early.
    pub cancel: Cancel,
}

impl Default for Options {
    fn default() -> Self {
        Self {
            timeout: Duration::from_secs(60),
            boot_timeout: Duration::from_secs(60),
            success_signature: None,
            ignore_faults: false,
            allow_reset: false,
            expect_reboot: false,
            linger: None,
            must_exit: false,
            cancel: Cancel::default(),
        }
    }
}

/// Starts a machine whose image is not ours, and judges its console. An emulator's exit code
/// proves nothing, and is not judged. The caller stops the machine by dropping it.
pub fn run(
    machine: &mut dyn Machine,
    options: &Options,
    updates: &mut dyn FnMut(Update),
) -> Result<()> {
    let linger = options.linger.unwrap_or(Duration::from_secs(2));
    let (mut decoder, ending) = watch(machine, options, [linger, linger], updates)?;
    if ending != Ending::Interrupted
        && let Some(console) = decoder.console_if_nothing_began(updates)
    {
        let complaints = machine.stderr();
        return Err(Error::cannot_run(
            format!("{ending} before any test output appeared\n{console}{complaints}"),
            "check that the image boots on this machine, and prints its results on the first \
             serial port as ZTest, KTAP, TAP or a summary line",
        ));
    }
    let reset = ending == Ending::Stopped(Stop::Reset);
    if reset && !options.allow_reset && decoder.would_reset_unannounced() {
        decoder.problem(
            "the machine reset after the results, without a word, as it does on a triple fault\n\
             help: if that is how this kernel exits, pass --allow-reset",
        );
    }
    let killed = matches!(ending, Ending::Stopped(stop) if stop.is_crash());
    decoder.finish(ending, killed, updates);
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
    let (decoder, ending) = watch(program, options, lingers, updates)?;
    let stop = match ending {
        Ending::Stopped(stop) => Some(stop),
        _ => None,
    };
    decoder.finish(
        ending,
        stop.is_some_and(|stop| stop != Stop::Exited(0)),
        updates,
    );
    Ok(stop)
}

/// After the verdict, output renews the linger time, up to `longest_linger` in all.
fn watch(
    machine: &mut dyn Machine,
    options: &Options,
    [linger, longest_linger]: [Duration; 2],
    updates: &mut dyn FnMut(Update),
) -> Result<(Decoder, Ending)> {
    const LOOK_EVERY: Duration = Duration::from_millis(100);
    machine.start(&[])?;
    let mut decoder = Decoder::new(options);
    let mut buffer = vec![0; 64 * 1024];
    let (mut last_step, mut over_since) = (Instant::now(), None);
    let (mut last_output, mut repeating_since) = (last_step, None);
    let ending = loop {
        let (stage, steps, news) = (decoder.stage(), decoder.steps(), decoder.news());
        if stage == Stage::Booting && last_step.elapsed() >= options.boot_timeout {
            last_step += machine.take_cpu_wait();
        }
        over_since = (stage == Stage::Over).then(|| over_since.unwrap_or_else(Instant::now));
        let (since, allowed) = match (over_since, stage) {
            (Some(since), _) => {
                let talked = last_output.saturating_duration_since(since);
                (since, linger.saturating_add(talked).min(longest_linger))
            }
            (None, Stage::Booting) => (last_step, options.boot_timeout),
            (None, _) => (last_step, options.timeout),
        };
        let left = allowed.saturating_sub(since.elapsed());
        match machine.read(&mut buffer, left.min(LOOK_EVERY))? {
            Reading::Bytes(count) => {
                // The time that our own reader takes, such as a pager, is not the guest's.
                let shown = Instant::now();
                updates(Update::Console(buffer[..count].to_vec()));
                decoder.feed(&buffer[..count], updates);
                last_output = Instant::now();
                let held_up = last_output - shown;
                if held_up > LOOK_EVERY {
                    last_step += held_up;
                    over_since = over_since.map(|since| since + held_up);
                    repeating_since = None;
                }
            }
            Reading::Quiet => {}
            Reading::Stopped(Stop::Reset) if options.expect_reboot && stage != Stage::Over => {
                decoder.feed(b"\n", updates);
                machine.reset()?;
            }
            Reading::Stopped(stop) => break Ending::Stopped(stop),
        }
        if options.cancel.is_cancelled() {
            break Ending::Interrupted;
        } else if decoder.steps() != steps {
            (last_step, over_since) = (Instant::now(), None);
            repeating_since =
                (decoder.news() == news).then(|| repeating_since.unwrap_or(last_step));
            if repeating_since.is_some_and(|since| last_step - since > options.timeout) {
                decoder.problem(
                    "the console only repeats itself, as in a boot loop\n\
                     help: if the tests are meant to run again, raise --timeout",
                );
                break Ending::TimedOut(options.timeout);
            }
        } else if decoder.stage() != stage {
            continue;
        } else if left.is_zero() && stage == Stage::Over && !options.must_exit {
            updates(Update::Notice(format!(
                "ended the guest, which still ran {allowed:.1?} after its verdict"
            )));
            break Ending::Dismissed;
        } else if left.is_zero() {
            if stage == Stage::Over {
                let why = "the simulator did not exit after its verdict: if it is only slow, \
                           raise --linger or KHARNESS_LINGER";
                updates(Update::Notice(why.into()));
            }
            break Ending::TimedOut(allowed);
        }
    };
    Ok((decoder, ending))
}

#[cfg(test)]
mod tests;
