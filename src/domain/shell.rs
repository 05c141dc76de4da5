//! Quoting for the shell commands that Weir suggests.

/// Quotes text for a shell. Any service can choose a name, and an operator will paste this.
pub fn quoted(text: &str) -> String {
    if text.chars().all(|c| c.is_ascii_alphanumeric() || "._-:,".contains(c)) {
        return text.into();
    }
    format!("'{}'", text.replace('\'', "'\\''"))
}

/// Returns the command `weir VERB GROUP FLAGS`, ready for a shell.
pub fn group_command(verb: &str, group: &str, flags: &str) -> String {
    // The command line would take a name that starts with a dash for a flag.
    if group.starts_with('-') {
        return format!("weir {verb} {flags} -- {}", quoted(group));
    }
    format!("weir {verb} {} {flags}", quoted(group))
}
