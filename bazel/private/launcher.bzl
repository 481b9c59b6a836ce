"""The script that a test runs: it only finds its runfiles and becomes the agent."""

load(":plugin.bzl", "has_flag")
load(":toolchains.bzl", "main_file")

# It uses nothing but the shell's own commands, so it needs no PATH.
# Without TMPDIR, QEMU writes to /var/tmp, which the sandbox keeps read-only.
_SCRIPT = """#!/bin/sh
cd "${{TEST_SRCDIR:-$0.runfiles}}"/{workspace} || exit 3
[ -z "$TEST_TMPDIR" ] || export TMPDIR="$TEST_TMPDIR"
{variables} exec {command} "$@"
"""

LAUNCHER_ATTRS = {
    "case_timeout": attr.int(doc = "The seconds for each test inside the target. 0 leaves the default."),
    "data": attr.label_list(doc = "Further files that the test needs.", allow_files = True),
    "deny_skips": attr.bool(doc = "Count a skipped test as failed."),
    "env": attr.string_dict(doc = "Environment variables. `$(rootpath)` of `data` is expanded."),
    "expect_reboot": attr.bool(doc = "Let a test reset the machine and start again, as a watchdog's test does."),
    "ignore_faults": attr.bool(doc = "Let tests pass though the console shows a panic, an oops or a sanitizer's report."),
    "success_signature": attr.string(doc = "Text that must appear, in place of PROJECT EXECUTION SUCCESSFUL."),
}

def path_of(target):
    """The path of a target's main file, from where a test runs."""
    return "./" + main_file(target).short_path

def flags(values):
    """`--name=value`, or `--name` for True, for each value that is set."""
    return [
        "--" + name if value == True else "--{}={}".format(name, value)
        for name, value in values.items()
        if value
    ]

def _quote(word):
    return "'" + word.replace("'", "'\\''") + "'"

def launcher(ctx, subcommand, arguments, toolchains, targets, files = [], variables = {}, program = None):
    """Writes a test's script.

    Args:
      ctx: The context of a rule that has LAUNCHER_ATTRS.
      subcommand: What the agent is to do.
      arguments: Its arguments. The target's `args` follow them.
      toolchains: The agent's toolchain, then any other that the test uses.
      targets: What the test needs at run time. None is left out.
      files: Further files of that kind.
      variables: Environment variables for the agent.
      program: What runs in the agent's place, with no subcommand and no toolchain of its own.

    Returns:
      The rule's providers.
    """
    agent = program or toolchains[0].agent
    shared = flags({
        "deny-skips": ctx.attr.deny_skips,
        "expect-reboot": getattr(ctx.attr, "expect_reboot", None),
        "ignore-faults": getattr(ctx.attr, "ignore_faults", None),
        "success-signature": getattr(ctx.attr, "success_signature", None),
        "timeout": ctx.attr.case_timeout,
    })
    script = ctx.actions.declare_file(ctx.label.name + ".sh")
    ctx.actions.write(script, is_executable = True, content = _SCRIPT.format(
        workspace = _quote(ctx.workspace_name),
        variables = " ".join([name + "=" + _quote(value) for name, value in variables.items()]),
        command = " ".join([_quote(word) for word in [path_of(agent)] + ([] if program else [subcommand]) + shared + arguments]),
    ))

    needed = [agent] + targets + ctx.attr.data + getattr(ctx.attr, "plugins", []) + [data for toolchain in toolchains for data in toolchain.data]
    needed = [target[DefaultInfo] for target in needed if target]
    runfiles = ctx.runfiles(files, transitive_files = depset(transitive = [info.files for info in needed]))
    requirements = {"no-remote-exec": "1"} if any([toolchain.host_only for toolchain in toolchains]) else {}
    if has_flag(arguments + ctx.attr.args, ["--docker-image", "--serial-port", "--ssh-host"]):
        # The engine, the port and the user's keys are on this machine, outside the sandbox.
        requirements = {"local": "1", "requires-network": "1"}
    return [
        DefaultInfo(executable = script, runfiles = runfiles.merge_all([info.default_runfiles for info in needed])),
        RunEnvironmentInfo({name: ctx.expand_location(value, ctx.attr.data) for name, value in ctx.attr.env.items()}),
        testing.ExecutionInfo(requirements),
    ]
