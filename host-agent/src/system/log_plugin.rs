//! The plugin `log`: puts the target's own log into each test's report.

use std::io::Write;

use super::{Plugin, Result, Target};

#[derive(clap::Args)]
pub(super) struct CaptureLog {}

impl Plugin for CaptureLog {
    fn before(&mut self, target: &Target, _: &mut dyn Write) -> Result {
        // What the boot or an earlier test logged is not this test's.
        target.take_log()?;
        Ok(())
    }

    fn after(&mut self, target: &Target, log: &mut dyn Write) -> Result {
        let text = target.take_log()?;
        if !text.is_empty() {
            writeln!(log, "--- the target's log ---\n{}", text.trim_end())?;
        }
        Ok(())
    }
}
