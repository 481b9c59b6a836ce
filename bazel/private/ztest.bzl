"""Zephyr's ZTest, in its simulator or in QEMU."""

load("@platforms//host:constraints.bzl", "HOST_CONSTRAINTS")
load(":kernel_test.bzl", "kernel_test")
load(":launcher.bzl", "LAUNCHER_ATTRS", "launcher", "path_of")
load(":toolchains.bzl", "AGENT")

def _simulator_test(ctx):
    stop = ["-stop_at={}".format(ctx.attr.guest_timeout)] if ctx.attr.guest_timeout else []
    return launcher(
        ctx,
        "exec",
        ["--native-sim", "--", path_of(ctx.attr.binary)] + ctx.attr.console_args + stop,
        toolchains = [ctx.exec_groups["test"].toolchains[AGENT]],
        targets = [ctx.attr.binary],
    )

zephyr_simulator_test = rule(
    _simulator_test,
    test = True,
    exec_groups = {"test": exec_group(toolchains = [AGENT])},
    attrs = LAUNCHER_ATTRS | {
        "binary": attr.label(doc = "The firmware, built to run on the host.", allow_files = True, mandatory = True),
        "console_args": attr.string_list(doc = "The flags that put its console on standard output.", default = ["-uart_stdinout"]),
        "guest_timeout": attr.int(doc = "The simulated seconds after which it stops. 0 sets no limit.", default = 3600),
    },
)

def ztest(name, binary, machine = None, runs_on = HOST_CONSTRAINTS, target_compatible_with = [], **kwargs):
    """Runs a ZTest application, and reports each of its tests.

    Args:
      name: The test's name.
      binary: The firmware, from any rule.
      machine: QEMU's `-machine`. Without it or a device among `plugins`, the firmware is a program for the host.
      runs_on: The constraints of the target platforms whose programs the host can run.
      target_compatible_with: Further constraints.
      **kwargs: Attributes of `zephyr_simulator_test`, or with `machine` or `plugins`, of `kernel_test`.
    """
    if machine or kwargs.get("plugins"):
        kernel_test(name = name, image = binary, machine = machine, target_compatible_with = target_compatible_with, **kwargs)
    else:
        zephyr_simulator_test(name = name, binary = binary, target_compatible_with = runs_on + target_compatible_with, **kwargs)
