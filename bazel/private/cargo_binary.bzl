"""Builds one program with this machine's cargo."""

load("@kharness_host_cargo//:environment.bzl", "ENVIRONMENT")

# Cargo runs in the real source folder, where it finds .cargo/config.toml and path dependencies.
# Its build folder outlasts the action, so that a rebuild is incremental.
_BUILD = """
set -euo pipefail
manifest=$1 out=$PWD/$2 folder=$PWD/$3
shift 3
command -v cargo >/dev/null || { echo "error: cargo is not in PATH; install Rust with rustup" >&2; exit 1; }
cd "$(dirname "$(realpath "$manifest")")"
[[ ${KHARNESS_CARGO_IN_TREE:-0} == 0 ]] || folder=target
built=$(cargo build --quiet --release --locked --target-dir "$folder" --message-format=json-render-diagnostics "$@" |
    sed -n 's/.*"executable":"\\([^"]*\\)".*/\\1/p' | tail -n 1)
cp "$built" "$out"
"""

def _cargo_binary(ctx):
    if bool(ctx.attr.bin) == bool(ctx.attr.test):
        fail("set one of `bin` and `test`")
    file = (ctx.attr.bin or ctx.attr.test) + (".efi" if ctx.attr.triple.endswith("-uefi") else "")
    out = ctx.actions.declare_file(ctx.label.name + "/" + file)
    arguments = ctx.actions.args()
    arguments.add(ctx.file.manifest)
    arguments.add(out)
    arguments.add(out.dirname + ".cargo")
    arguments.add_joined("--features", ctx.attr.cargo_features, join_with = ",")
    for flag, value in [("--bin", ctx.attr.bin), ("--test", ctx.attr.test), ("--package", ctx.attr.package), ("--target", ctx.attr.triple)]:
        if value:
            arguments.add(flag, value)
    ctx.actions.run_shell(
        command = _BUILD,
        arguments = [arguments],
        inputs = ctx.files.srcs + [ctx.file.manifest],
        outputs = [out],
        env = ENVIRONMENT,
        use_default_shell_env = True,
        execution_requirements = {"local": "1", "requires-network": "1"},
        mnemonic = "Cargo",
        progress_message = "Building %{label} with cargo",
    )
    return DefaultInfo(executable = out)

cargo_binary = rule(
    _cargo_binary,
    doc = "Builds one program with this machine's cargo, in the release profile, outside the sandbox.",
    executable = True,
    attrs = {
        "bin": attr.string(doc = "The name of the binary target."),
        "cargo_features": attr.string_list(doc = "The features to turn on."),
        "manifest": attr.label(doc = "The workspace's Cargo.toml.", allow_single_file = True, mandatory = True),
        "package": attr.string(doc = "The package, if the workspace has several."),
        "srcs": attr.label_list(doc = "Every file whose change must cause a rebuild.", allow_files = True),
        "test": attr.string(doc = "The name of a test target, in place of `bin`: for `system_test`."),
        "triple": attr.string(doc = "The Rust target, if it is not the host."),
    },
)
