//! Standard output and standard error, written in batches, with a progress line below the text.
//!
//! A thread sends what has gathered every 50 ms, so a line costs no system call and never waits
//! for the next. A stream that cannot be written interrupts the run.

use std::io::{self, IsTerminal, Write};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use crate::os;
use crate::report::text::inline;

const TICK: Duration = Duration::from_millis(50);
const BATCH: usize = 64 * 1024;
const ERASE_LINE: &str = "\r\x1b[K";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Stream {
    Out,
    Err,
}

impl Stream {
    pub fn is_terminal(self) -> bool {
        let dumb = std::env::var_os("TERM").is_some_and(|term| term == "dumb");
        !dumb
            && match self {
                Self::Out => io::stdout().is_terminal(),
                Self::Err => io::stderr().is_terminal(),
            }
    }

    /// Follows `NO_COLOR` and `CLICOLOR_FORCE`.
    pub fn takes_colour(self) -> bool {
        let choice = match self {
            Self::Out => anstream::AutoStream::choice(&io::stdout()),
            Self::Err => anstream::AutoStream::choice(&io::stderr()),
        };
        choice != anstream::ColorChoice::Never
    }

    fn send(self, text: &str) -> io::Result<()> {
        let send = |out: &mut dyn Write| out.write_all(text.as_bytes()).and_then(|()| out.flush());
        match (self, os::own_output()) {
            (Self::Out, Some([own, _])) | (Self::Err, Some([_, own])) => send(&mut &*own),
            (Self::Out, None) => send(&mut io::stdout().lock()),
            (Self::Err, None) => send(&mut io::stderr().lock()),
        }
    }
}

/// What the progress line shows.
#[derive(Default)]
pub(super) struct Progress {
    pub planned: u64,
    pub ended: u64,
    pub red: u64,
    pub running: Option<(String, Instant)>,
}

impl Progress {
    fn line(&self, columns: usize) -> String {
        let mut line = format!("[{}/{}]", self.ended, self.planned);
        if self.red > 0 {
            line += &format!(" {} failed", self.red);
        }
        if let Some((name, since)) = &self.running {
            line += &format!(" {} s in {}", since.elapsed().as_secs(), inline(name));
        }
        // No character is wider than its bytes, and a line that wraps cannot be erased.
        line.truncate(line.floor_char_boundary(columns.saturating_sub(1)));
        line.replace('\t', " ")
    }
}

pub(super) struct State {
    pub progress: Progress,
    /// The terminal that shows the progress line, while one is wanted.
    pub progress_on: Option<Stream>,
    /// The progress line that is on that terminal now.
    drawn: String,
    pending: String,
    pending_for: Stream,
    /// Why standard output could not be written.
    lost: Option<io::Error>,
}

impl State {
    /// The text that waits for `stream`, to which whole lines may be added.
    pub fn text(&mut self, stream: Stream) -> &mut String {
        if stream != self.pending_for || self.pending.len() >= BATCH {
            self.send_pending();
            self.pending_for = stream;
        }
        &mut self.pending
    }

    fn draw(&mut self, line: String) {
        if let Some(terminal) = self.progress_on
            && line != self.drawn
        {
            // An error here is reported when the next text is written.
            let _ = terminal.send(&format!("{ERASE_LINE}{line}"));
            self.drawn = line;
        }
    }

    fn send_pending(&mut self) {
        if self.pending.is_empty() {
            return;
        }
        self.draw(String::new());
        if let Err(error) = self.pending_for.send(&self.pending)
            && self.pending_for == Stream::Out
        {
            self.lost.get_or_insert(error);
            os::interrupt();
        }
        self.pending.clear();
    }

    fn tick(&mut self) {
        // A run that prints nothing would not otherwise learn that its reader has gone.
        if os::has_no_reader(io::stdout()) {
            os::interrupt();
        }
        self.send_pending();
        if self.progress_on.is_some() && self.progress.planned > 0 {
            self.draw(self.progress.line(os::terminal_columns().unwrap_or(80)));
        }
    }

    /// Sends all that waits and takes the progress line away for good.
    /// A reader that has gone is no error, but a full disk is.
    pub fn finish(&mut self) -> io::Result<()> {
        self.send_pending();
        self.draw(String::new());
        self.progress_on = None;
        let lost = self
            .lost
            .take_if(|error| error.kind() != io::ErrorKind::BrokenPipe);
        lost.map_or(Ok(()), Err)
    }
}

pub(super) struct BufferedOutput(Arc<Mutex<State>>);

impl BufferedOutput {
    pub fn new() -> Self {
        let state = Arc::new(Mutex::new(State {
            progress: Progress::default(),
            progress_on: None,
            drawn: String::new(),
            pending: String::new(),
            pending_for: Stream::Out,
            lost: None,
        }));
        let watched = Arc::downgrade(&state);
        std::thread::spawn(move || {
            std::thread::sleep(TICK);
            while watched.upgrade().map(|state| lock(&state).tick()).is_some() {
                std::thread::sleep(TICK);
            }
        });
        Self(state)
    }

    pub fn lock(&self) -> MutexGuard<'_, State> {
        lock(&self.0)
    }
}

impl Drop for BufferedOutput {
    fn drop(&mut self) {
        // Whoever cares about an error has finished the output already.
        let _ = self.lock().finish();
    }
}

fn lock(state: &Mutex<State>) -> MutexGuard<'_, State> {
    state.lock().unwrap_or_else(PoisonError::into_inner)
}
