"""Plugins: flags of a test, together with the files that they name."""

PluginInfo = provider(
    "What a plugin adds to a test. Its files are its runfiles.",
    fields = {"args": "Flags, with locations expanded."},
)

PLUGINS_ATTR = {
    "plugins": attr.label_list(doc = "Plugins, in the order in which they start.", providers = [PluginInfo]),
}

def plugin_args(ctx):
    """The flags of a test's plugins, in order."""
    return [arg for plugin in ctx.attr.plugins for arg in plugin[PluginInfo].args]

def has_flag(args, names):
    """Whether any of `args` is one of the flags `names`, with or without its value."""
    return any([arg.partition("=")[0] in names for arg in args])

def _test_plugin(ctx):
    # A test runs among its runfiles, where a build's own paths lead nowhere.
    args = [ctx.expand_location(arg.replace("$(location", "$(rootpath"), ctx.attr.data) for arg in ctx.attr.args]
    runfiles = ctx.runfiles(ctx.files.data).merge_all([data[DefaultInfo].default_runfiles for data in ctx.attr.data])
    return [PluginInfo(args = args), DefaultInfo(runfiles = runfiles)]

test_plugin = rule(
    _test_plugin,
    doc = "A target, a device or a plugin of the test program, for a test's `plugins`.",
    attrs = {
        "args": attr.string_list(doc = "Its flags, one word each. `$(location)` of `data` is expanded."),
        "data": attr.label_list(doc = "Its files. A change of one runs the test again.", allow_files = True),
    },
)
