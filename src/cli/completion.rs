//! Completions, for shells and for kubectl.

use clap::{Arg, Command};
use clap_complete::Shell;

pub(super) fn script(shell: Shell, mut command: Command) -> Vec<u8> {
    let (program, mut script) = (command.get_name().to_owned(), Vec::new());
    clap_complete::generate(shell, &mut command, program, &mut script);
    script
}

/// What kubectl asks of `kubectl_complete-berth`: the choices for the last word, and then whether the
/// shell may offer files.
pub(super) fn for_kubectl(command: &Command, words: &[String]) -> String {
    let (last, before) = words.split_last().map_or(("", words), |(last, before)| (last.as_str(), before));
    let choices: Vec<String> = match before.first().and_then(|name| command.find_subcommand(name)) {
        None => command
            .get_subcommands()
            .filter(|it| !it.is_hide_set())
            .map(|it| it.get_name().to_owned())
            .collect(),
        Some(command) if last.starts_with('-') => {
            command.get_arguments().filter_map(Arg::get_long).map(|flag| format!("--{flag}")).collect()
        }
        Some(command) => {
            let is_before = |arg: &&Arg| {
                let names = [
                    arg.get_long().map(|long| format!("--{long}")),
                    arg.get_short().map(|short| format!("-{short}")),
                ];
                names.iter().flatten().any(|name| Some(name) == before.last())
                    && arg.get_action().takes_values()
            };
            command
                .get_arguments()
                .filter(is_before)
                .flat_map(Arg::get_possible_values)
                .map(|it| it.get_name().to_owned())
                .collect()
        }
    };
    let directive = if choices.is_empty() { ":0\n" } else { ":4\n" };
    choices
        .iter()
        .filter(|choice| choice.starts_with(last))
        .map(|choice| format!("{choice}\n"))
        .collect::<String>()
        + directive
}
