"""A kernel's test image, booted in QEMU or on a device."""

load(":host_tools.bzl", "ARCHITECTURES")
load(":launcher.bzl", "LAUNCHER_ATTRS", "flags", "launcher", "path_of")
load(":plugin.bzl", "PLUGINS_ATTR", "has_flag", "plugin_args")
load(":toolchains.bzl", "AGENT", "QEMU")

def _settings(ctx):
    """The settings file. Without one, the agent would look for kharness.toml outside the sandbox."""
    if ctx.attr.config:
        if ctx.attr.qemu_args:
            fail("`config` and `qemu_args` are both set: move the arguments into the settings file")
        return ctx.file.config
    qemu_args = [ctx.expand_location(argument, ctx.attr.data) for argument in ctx.attr.qemu_args]
    settings = ctx.actions.declare_file(ctx.label.name + ".toml")

    # A JSON string or list of strings is TOML too.
    ctx.actions.write(settings, "arch = {}\nqemu_args = {}\n".format(json.encode(ctx.attr.arch), json.encode(qemu_args)))
    return settings

def _kernel_test(ctx):
    attr = ctx.attr
    agent, qemu = [ctx.exec_groups["test"].toolchains[kind] for kind in [AGENT, QEMU]]
    on_device = has_flag(plugin_args(ctx), ["--serial-port", "--machine-command"])
    program = None if on_device else qemu.programs.get(attr.arch)
    if not program and not on_device:
        fail("the QEMU toolchain has no qemu-system-{}: install it, or register a qemu_toolchain that has it".format(attr.arch))
    loader = agent.uefi_loader if attr.boot == "uefi" else None
    settings = _settings(ctx)
    arguments = flags({
        "accel": attr.accel,
        "boot": attr.boot,
        "boot-conf": attr.boot_conf and path_of(attr.boot_conf),
        "category": attr.category,
        "config": settings.short_path,
        "cpu": attr.cpu,
        "cpus": attr.cpus,
        "elf": attr.elf and path_of(attr.elf),
        "isolate": attr.isolate,
        "jobs": attr.jobs,
        "machine": attr.machine,
        "memory": attr.memory,
        "qemu": program and path_of(program),
        "retries": attr.retries,
    })
    return launcher(
        ctx,
        "run",
        arguments + plugin_args(ctx) + ["--skip=" + part for part in attr.skip] + [path_of(attr.image)] + attr.filters,
        toolchains = [agent] if on_device else [agent, qemu],
        targets = [attr.image, attr.boot_conf, attr.elf, program, loader],
        files = [settings],
        variables = {"KHARNESS_LOADER": path_of(loader)} if loader else {},
    )

kernel_test = rule(
    _kernel_test,
    doc = "Boots an image in QEMU, and reports each of its tests. `args` are further flags of `kharness run`.",
    test = True,
    exec_groups = {"test": exec_group(toolchains = [AGENT, QEMU])},
    attrs = LAUNCHER_ATTRS | PLUGINS_ATTR | {
        "accel": attr.string(doc = "QEMU's accelerator."),
        "arch": attr.string(doc = "The guest's architecture, which picks the QEMU program.", default = "x86_64", values = ARCHITECTURES),
        "boot": attr.string(doc = "How to boot. By default the image decides.", values = ["", "direct", "uefi", "bios"]),
        "boot_conf": attr.label(doc = "The kernel's boot.conf.", allow_files = True),
        "category": attr.string(doc = "The categories to run, with commas between. By default, all."),
        "config": attr.label(doc = "A kharness.toml. The files that it names belong in `data`.", allow_single_file = True),
        "cpu": attr.string(doc = "QEMU's CPU model."),
        "cpus": attr.int(doc = "The number of CPUs."),
        "elf": attr.label(doc = "The kernel's ELF file, for a disk image's tests and symbols.", allow_files = True),
        "filters": attr.string_list(doc = "Run the tests whose names hold any of these."),
        "image": attr.label(doc = "The ELF file, disk image or ISO, from any rule.", allow_files = True, mandatory = True),
        "isolate": attr.bool(doc = "Give each test a fresh kernel."),
        "jobs": attr.int(doc = "The number of machines at once. Bazel reserves one core for a test.", default = 1),
        "machine": attr.string(doc = "QEMU's machine."),
        "memory": attr.int(doc = "The guest's memory in MiB."),
        "qemu_args": attr.string_list(doc = "Further arguments for QEMU. `$(rootpath)` of `data` is expanded."),
        "retries": attr.int(doc = "How often to try a red test again. A pass then counts as flaky."),
        "skip": attr.string_list(doc = "Leave out the tests whose names hold any of these."),
    },
)
