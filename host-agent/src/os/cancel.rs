//! The token that ends one run early, without ending the process.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

/// Asks a run to end in good order. Clones share their state, and Ctrl-C cancels every token.
#[derive(Clone, Debug, Default)]
pub struct Cancel {
    is_set: Arc<AtomicBool>,
    parent: Option<Box<Cancel>>,
}

impl Cancel {
    /// A token that is cancelled with this one, and can also be cancelled alone.
    pub fn child(&self) -> Self {
        Self {
            is_set: Arc::default(),
            parent: Some(Box::new(self.clone())),
        }
    }

    /// Cancels the run. Any thread may call it.
    pub fn cancel(&self) {
        self.is_set.store(true, Ordering::Relaxed);
    }

    /// Whether to stop. Every loop that waits asks at least every 100 ms.
    pub fn is_cancelled(&self) -> bool {
        let parent = self.parent.as_deref();
        self.is_set.load(Ordering::Relaxed)
            || parent.map_or_else(super::interrupted, Self::is_cancelled)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn cancelling_reaches_clones_and_children_only() {
        let (run, other_run) = (Cancel::default(), Cancel::default());
        let (first_boot, second_boot) = (run.child(), run.child());
        first_boot.cancel();
        assert!(first_boot.is_cancelled() && !second_boot.is_cancelled() && !run.is_cancelled());
        run.clone().cancel();
        assert!(second_boot.is_cancelled() && !other_run.is_cancelled());
    }
}
