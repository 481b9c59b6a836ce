"""A program of system tests, on the target that its plugins choose."""

load(":host_tools.bzl", "ARCHITECTURES")
load(":launcher.bzl", "LAUNCHER_ATTRS", "launcher", "path_of")
load(":plugin.bzl", "PLUGINS_ATTR", "PluginInfo", "has_flag", "plugin_args")
load(":toolchains.bzl", "QEMU")

def _refuse_unseen_image(ctx):
    """A cached pass would outlive a change of an image that only the engine knows."""
    if "external" in ctx.attr.tags:
        return
    for owner, args in [(ctx, ctx.attr.args)] + [(plugin, plugin[PluginInfo].args) for plugin in ctx.attr.plugins]:
        files = ctx.files.data if owner == ctx else owner[DefaultInfo].default_runfiles.files.to_list()
        if has_flag(args, ["--docker-image"]) and not files:
            fail("Bazel cannot see when the image of {} changes: put an archive from `docker save` in `data`, or tag the test `external`".format(owner.label))

def _system_test(ctx):
    _refuse_unseen_image(ctx)
    args = plugin_args(ctx)
    settings = ctx.file.config
    if not settings:
        # Without one, the program would look for kharness.toml outside the sandbox.
        settings = ctx.actions.declare_file(ctx.label.name + ".toml")
        ctx.actions.write(settings, "")
    qemu = ctx.exec_groups["test"].toolchains[QEMU]
    may_boot = ctx.file.config or has_flag(args + ctx.attr.args, ["--kernel-image", "--linux-kernel", "--linux-disk"])
    program = qemu.programs.get(ctx.attr.arch) if may_boot else None
    return launcher(
        ctx,
        None,
        ["--config=" + settings.short_path] + (["--keep-target"] if ctx.attr.keep_target else []) + args,
        program = ctx.attr.binary,
        toolchains = [qemu] if program else [],
        targets = [program],
        files = [settings],
        variables = {name: path_of(program) for name in ["KHARNESS_QEMU", "KHARNESS_LINUX_QEMU"] if program},
    )

system_test = rule(
    _system_test,
    doc = "Runs a program of system tests, and reports each of them. `args` are further flags of the program.",
    test = True,
    exec_groups = {"test": exec_group(toolchains = [QEMU])},
    attrs = {name: LAUNCHER_ATTRS[name] for name in ["case_timeout", "data", "deny_skips", "env"]} | PLUGINS_ATTR | {
        "arch": attr.string(doc = "A guest's architecture, which picks the QEMU program.", default = "x86_64", values = ARCHITECTURES),
        "binary": attr.label(
            doc = "The program, from any rule. It is built for the machine that runs the test.",
            allow_files = True,
            cfg = config.exec("test"),
            mandatory = True,
        ),
        "config": attr.label(doc = "A kharness.toml. The files that it names belong in `data`.", allow_single_file = True),
        "keep_target": attr.bool(doc = "Let all tests share one target."),
    },
)
