//! A container, through the user's `docker` program.
//!
//! Its first process is a shell that waits on our pipe. `docker run --rm` is of no use, since older
//! engines may then remove a container while they restart it.

use std::io::Write;
use std::path::Path;
use std::process::{Child, Command, Stdio};
use std::time::Duration;

use super::remote_shell::RemoteShell;
use super::{Backend, Capability, Deadline, Launcher, Streams, Upload};
use crate::error::{Error, Result};
use crate::os::{self, BackgroundProgram, output_of, start_error};

/// What the container prints once it runs.
const READY: &str = "kharness: the container is running\n";
/// How long the engine may take to create or remove a container.
const ENGINE_TIMEOUT: Duration = Duration::from_secs(120);

/// Starts containers from one image.
pub(super) struct Docker {
    /// An image's name, or the path of an archive that is not loaded yet.
    pub image: String,
    /// More arguments for `docker run`.
    pub args: Vec<String>,
}

impl Launcher for Docker {
    fn capabilities(&self) -> Vec<Capability> {
        vec![Capability::Shell]
    }

    fn launch(&mut self, deadline: Deadline) -> Result<Box<dyn Backend>> {
        let is_path = self.image.starts_with(['/', '.'])
            || [".tar", ".tar.gz", ".tgz"]
                .iter()
                .any(|end| self.image.ends_with(end));
        if is_path || Path::new(&self.image).is_file() {
            self.image = load(&self.image, deadline)?;
        }
        Ok(Box::new(Container::run(&self.image, &self.args)?))
    }
}

/// Loads an archive, and gives the id of its image, since another archive may take the name over.
fn load(archive: &str, deadline: Deadline) -> Result<String> {
    let help = "give an image's name, or a file from `docker save` that holds one image";
    if !Path::new(archive).is_file() {
        return Err(Error::usage(
            format!("there is no image archive {archive}"),
            help,
        ));
    }
    let loaded = docker(&["load", "--quiet", "--input", archive], help, deadline)?;
    let names = loaded
        .lines()
        .filter(|line| line.starts_with("Loaded image"));
    let mut inspect = vec!["image", "inspect", "--format", "{{.Id}}", "--"];
    inspect.extend(names.filter_map(|line| line.rsplit(' ').next()));
    let ids = docker(&inspect, help, deadline)?;
    let mut ids = ids.lines();
    match ids.next() {
        Some(id) if ids.all(|other| other == id) => Ok(id.to_owned()),
        _ => Err(Error::usage(
            format!("{archive} holds several images"),
            help,
        )),
    }
}

fn command(args: &[&str]) -> Command {
    let mut command = Command::new("docker");
    command.args(args);
    command
}

fn docker(args: &[&str], help: &str, deadline: Deadline) -> Result<String> {
    let output = output_of(&mut command(args), deadline)?;
    match output.code {
        0 => Ok(output.text()),
        _ => Err(docker_error(args[0], &output.stderr_text(), help)),
    }
}

fn docker_error(verb: &str, said: &str, help: &str) -> Error {
    let said = said
        .lines()
        .filter(|line| !line.is_empty() && !line.contains("--help'"));
    let cause = format!(
        "`docker {verb}` failed: {}",
        said.collect::<Vec<_>>().join("\n")
    );
    let has = |words| cause.to_lowercase().contains(words);
    if has("connect to the docker") || has("error during connect") {
        Error::cannot_run(
            &cause,
            "start the Docker engine, and check that `docker ps` works",
        )
    } else if has("no such image") || has("invalid reference") {
        Error::usage(
            &cause,
            "check the name, then `docker pull` or build the image",
        )
    } else {
        Error::cannot_run(&cause, help)
    }
}

struct Container {
    name: String,
    _remover: Remover,
    /// The client that holds the container's input and reads its output.
    client: BackgroundProgram,
    /// Output from before the last restart, or from just after the start.
    earlier_log: String,
}

impl Container {
    fn run(image: &str, args: &[String]) -> Result<Self> {
        let name = format!("kharness-{}-{:08x}", std::process::id(), fastrand::u32(..));
        let mut run = command(&["run", "--interactive", "--init", "--pull=never"]);
        run.args(args)
            .args(["--name", &name, "--entrypoint=sh", "--", image, "-c"]);
        run.arg(format!("printf '{READY}'; while read -r line; do :; done"));
        let mut container = Self {
            _remover: Remover::start(&name)?,
            name,
            client: BackgroundProgram::start(run)?,
            earlier_log: String::new(),
        };
        let (client, mut said) = (&mut container.client, String::new());
        // A container cannot be removed while the engine is still creating it.
        Deadline::despite_interrupts(ENGINE_TIMEOUT).wait_for("the container", || {
            if client.has_ended() {
                said += &client.stop();
                return Err(docker_error(
                    "run",
                    &said,
                    "check any --docker-arg, and that the image has `sh` and `cat` on its PATH",
                ));
            }
            said += &client.take_output();
            Ok(said.contains(READY))
        })?;
        container.earlier_log = said.replace(READY, "");
        Ok(container)
    }

    fn shell(&self) -> RemoteShell<impl Fn(&[&str], bool) -> Command> {
        RemoteShell(|words: &[&str], has_input| {
            // Another stream costs the engine time.
            let input = format!("--interactive={has_input}");
            command(&[&["exec", &input, &self.name], words].concat())
        })
    }
}

impl Backend for Container {
    fn execute(&mut self, words: &[&str], streams: Streams, deadline: Deadline) -> Result<i32> {
        self.shell().execute(words, streams, deadline)
    }

    fn write_file(&mut self, path: &str, file: Upload, deadline: Deadline) -> Result<()> {
        self.shell().write_file(path, file, deadline)
    }

    fn read_file(&mut self, path: &str, content: &mut dyn Write, deadline: Deadline) -> Result<()> {
        self.shell().read_file(path, content, deadline)
    }

    fn restart(&mut self, deadline: Deadline) -> Result<()> {
        let help = "look at the engine's log";
        docker(&["restart", "-t", "0", &self.name], help, deadline)?;
        self.earlier_log += &self.client.stop();
        self.client = BackgroundProgram::start(command(&["attach", &self.name]))?;
        Ok(())
    }

    fn take_log(&mut self, _: Deadline) -> Result<String> {
        Ok(std::mem::take(&mut self.earlier_log) + &self.client.take_output())
    }
}

/// A shell that removes a container once our pipe to it closes, as it does even after SIGKILL.
struct Remover(Child);

impl Remover {
    fn start(name: &str) -> Result<Self> {
        let mut shell = Command::new("/bin/sh");
        let script = r#"read -r line; exec docker rm --force --volumes "$0""#;
        shell.args(["-c", script, name]).stdin(Stdio::piped());
        shell.stdout(Stdio::null()).stderr(Stdio::null());
        // Ctrl-C must not reach it.
        let spawned = os::in_own_group(&mut shell).spawn();
        spawned
            .map(Self)
            .map_err(|error| start_error("/bin/sh".as_ref(), &error))
    }
}

impl Drop for Remover {
    fn drop(&mut self) {
        self.0.stdin = None;
        let is_done = || Ok(!matches!(self.0.try_wait(), Ok(None)));
        let _ = Deadline::despite_interrupts(ENGINE_TIMEOUT).wait_for("the removal", is_done);
    }
}
