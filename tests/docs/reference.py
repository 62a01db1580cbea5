"""Print the command reference, from the commands' own help."""

import inspect

from pivotry_cli.app import build

SHARED = ("--quiet", "--debug")
INTRODUCTION = """# Commands

`make reference` writes this page from the help. `conformal …` is short for `pivotry conformal …`,
and `postsel …` for `pivotry postsel …`. Every command also takes `-h`, `-q` (say nothing but
warnings) and `--debug` (show a traceback). Lists are comma-separated.
`--install-completion` sets up shell completion.
"""


def option_row(option):
    names = ", ".join(f"`{name}`" for name in (*option.opts, *option.secondary_opts))
    if option.param_type_name == "argument":
        names = f"`{option.metavar or option.name.upper()}`"
    elif option.metavar:
        names += f" {option.metavar}"
    default = "required" if option.required else option.default
    shown = "" if default is None or default is False else default
    return f"| {names} | {option.help.replace('|', '/')} | {shown} |"


def commands():
    for group, members in build().commands.items():
        for name, command in members.commands.items():
            yield f"{group} {name}", command


def reference():
    lines = [INTRODUCTION]
    for name, command in commands():
        lines += [f"## `{name}`\n", inspect.cleandoc(command.help), ""]
        lines += ["| Option | Meaning | Default |", "|---|---|---|"]
        lines += [option_row(each) for each in command.params if each.opts[0] not in SHARED]
        lines.append("")
    return "\n".join(lines)


if __name__ == "__main__":
    print(reference(), end="")
