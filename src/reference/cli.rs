//! Generates the manual's list of commands and their flags, from the clap definition that also
//! prints `--help`.

use std::collections::BTreeMap;

use clap::builder::PossibleValue;
use clap::{Arg, Command};

use super::markdown::{code_list, definition, sentences};

pub fn render() -> Vec<String> {
    let mut weir = crate::cli::command();
    weir.build();
    let mut page = Page::default();
    page.add_subcommands(&weir, "weir");
    page.paragraphs
}

#[derive(Default)]
struct Page {
    paragraphs: Vec<String>,
    /// Maps each titled group of flags to the first command that has it. Later commands link there.
    first_use: BTreeMap<String, String>,
}

impl Page {
    fn add_subcommands(&mut self, parent: &Command, parent_name: &str) {
        for command in parent.get_subcommands() {
            if command.get_name() != "help" && !command.is_hide_set() {
                let name = format!("{parent_name} {}", command.get_name());
                self.add_command(command, &name);
                self.add_subcommands(command, &name);
            }
        }
    }

    fn add_command(&mut self, command: &Command, name: &str) {
        let about = command.get_long_about().or(command.get_about());
        let usage = command.clone().render_usage();
        let examples = command.get_after_help().map(|text| format!("\n\n{text}"));
        self.paragraphs.extend([
            format!("### `{name}`"),
            sentences(&about.map(ToString::to_string).unwrap_or_default()),
            format!("```text\n{usage}{}\n```", examples.unwrap_or_default()),
        ]);

        let mut groups: BTreeMap<Option<&str>, Vec<String>> = BTreeMap::new();
        for argument in command.get_arguments() {
            if argument.get_id() != "help" && !argument.is_hide_set() {
                groups.entry(argument.get_help_heading()).or_default().push(describe(argument));
            }
        }
        for (title, arguments) in groups {
            self.add_group(name, title, arguments.join("\n"));
        }
    }

    fn add_group(&mut self, command: &str, title: Option<&str>, list: String) {
        let Some(title) = title else { return self.paragraphs.push(list) };
        let first = self.first_use.entry(list.clone()).or_insert_with(|| command.into());
        self.paragraphs.push(if first.as_str() == command {
            format!("{title}:\n\n{list}")
        } else {
            format!("{title}: as for [`{first}`](#{}).", first.replace(' ', "-"))
        });
    }
}

fn describe(argument: &Arg) -> String {
    let takes_value = argument.get_action().takes_values();
    let value_names = argument.get_value_names().unwrap_or_default().iter().filter(|_| takes_value);
    let mut words = Vec::from_iter(argument.get_long().map(|long| format!("--{long}")));
    words.extend(value_names.map(ToString::to_string));

    let mut facts = Vec::from_iter(argument.get_short().map(|short| format!("also `-{short}`")));
    let aliases = argument.get_visible_aliases().unwrap_or_default();
    facts.extend(aliases.iter().map(|alias| format!("also `--{alias}`")));
    facts.extend(argument.get_env().map(|name| format!("variable `{}`", name.display())));
    if takes_value {
        let choices = argument.get_possible_values();
        if !choices.is_empty() {
            facts
                .push(format!("one of {}", code_list(choices.iter().map(PossibleValue::get_name))));
        }
        let defaults = argument.get_default_values().iter();
        facts.extend(defaults.map(|value| format!("default `{}`", value.to_string_lossy())));
    }

    let help = argument.get_long_help().or(argument.get_help());
    definition(&words.join(" "), &facts, &help.map(ToString::to_string).unwrap_or_default())
}
