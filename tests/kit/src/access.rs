//! Access tokens for config files.

/// The secret of a token with the role `operator`.
pub const OPERATOR: &str = "operator-0123456789abcdef";

/// Returns an `[[access.token]]` section.
pub fn token_section(name: &str, role: &str, secret: &str) -> String {
    format!("[[access.token]]\nname = '{name}'\nrole = '{role}'\nsecret = '{secret}'\n")
}
