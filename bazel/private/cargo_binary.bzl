"""Builds one program with this machine's cargo."""

load("@kharness_host_cargo//:environment.bzl", "ENVIRONMENT")

# Cargo runs in the real source folder, where it finds .cargo/config.toml and path dependencies.
# Its build folder outlasts the action, so that a rebuild is incremental.
_BUILD = """
set -euo pipefail
manifest=$1 built=$2 out=$PWD/$3 folder=$PWD/$4
shift 4
command -v cargo >/dev/null || { echo "error: cargo is not in PATH; install Rust with rustup" >&2; exit 1; }
cd "$(dirname "$(realpath "$manifest")")"
[[ ${KHARNESS_CARGO_IN_TREE:-0} == 0 ]] || folder=target
cargo build --quiet --release --locked --target-dir "$folder" "$@"
cp "$folder/$built" "$out"
"""

def _cargo_binary(ctx):
    file = ctx.attr.bin + (".efi" if ctx.attr.triple.endswith("-uefi") else "")
    out = ctx.actions.declare_file(ctx.label.name + "/" + file)
    arguments = ctx.actions.args()
    arguments.add(ctx.file.manifest)
    arguments.add((ctx.attr.triple or ".") + "/release/" + file)
    arguments.add(out)
    arguments.add(out.dirname + ".cargo")
    arguments.add("--bin", ctx.attr.bin)
    arguments.add_joined("--features", ctx.attr.cargo_features, join_with = ",")
    for flag, value in [("--package", ctx.attr.package), ("--target", ctx.attr.triple)]:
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
        "bin": attr.string(doc = "The name of the binary target.", mandatory = True),
        "cargo_features": attr.string_list(doc = "The features to turn on."),
        "manifest": attr.label(doc = "The workspace's Cargo.toml.", allow_single_file = True, mandatory = True),
        "package": attr.string(doc = "The package, if the workspace has several."),
        "srcs": attr.label_list(doc = "Every file whose change must cause a rebuild.", allow_files = True),
        "triple": attr.string(doc = "The Rust target, if it is not the host."),
    },
)
