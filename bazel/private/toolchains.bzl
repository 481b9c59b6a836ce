"""The two toolchains of a test: the host agent and QEMU."""

AGENT = Label("//bazel:agent_toolchain_type")
QEMU = Label("//bazel:qemu_toolchain_type")

def main_file(target):
    """The program of a target, or else its only file."""
    info = target[DefaultInfo]
    if info.files_to_run and info.files_to_run.executable:
        return info.files_to_run.executable
    files = info.files.to_list()
    if len(files) != 1:
        fail("{} has {} files, and one is needed: name that file, or pick it with a filegroup".format(target.label, len(files)))
    return files[0]

_SHARED = {
    "data": attr.label_list(doc = "Further files that it needs at run time.", allow_files = True, cfg = "exec"),
    "host_only": attr.bool(doc = "It works on this machine only, so its tests are never executed remotely."),
}

def _agent_toolchain(ctx):
    return platform_common.ToolchainInfo(
        agent = ctx.attr.agent,
        data = ctx.attr.data,
        host_only = ctx.attr.host_only,
        uefi_loader = ctx.attr.uefi_loader,
    )

agent_toolchain = rule(
    _agent_toolchain,
    doc = "A `kharness` program, for a `toolchain` of the type `@kharness//bazel:agent_toolchain_type`.",
    attrs = _SHARED | {
        "agent": attr.label(doc = "The program.", allow_files = True, cfg = "exec", mandatory = True),
        "uefi_loader": attr.label(doc = "The loader for `boot = \"uefi\"`.", allow_files = True, cfg = "exec"),
    },
)

def _qemu_toolchain(ctx):
    return platform_common.ToolchainInfo(
        data = ctx.attr.data,
        host_only = ctx.attr.host_only,
        programs = ctx.attr.programs,
    )

qemu_toolchain = rule(
    _qemu_toolchain,
    doc = "QEMU programs, for a `toolchain` of the type `@kharness//bazel:qemu_toolchain_type`.",
    attrs = _SHARED | {
        "programs": attr.string_keyed_label_dict(
            doc = "The `qemu-system-*` program for each guest architecture.",
            allow_files = True,
            cfg = "exec",
        ),
    },
)
