//! Reads the secrets that the config file names.

use crate::domain::delivery::{AlarmSettings, InvalidSetting, Secret};
use crate::events::Invalid;
use crate::text_file::read_secret_file;

/// Replaces each reference to a variable or a file with the secret that it holds. Each secret comes
/// with the location of its table within a section of the config file, such as `["receiver", "0"]`
/// for the first receiver under `[alarms]`. An error names that location.
pub fn read_secrets<'a>(
    secrets: impl Iterator<Item = ([String; 2], &'a mut Secret)>,
) -> Result<(), InvalidSetting> {
    for (path, secret) in secrets {
        *secret =
            Secret::Text(read_secret(secret).map_err(|cause| InvalidSetting(path.into(), cause))?);
    }
    Ok(())
}

/// Does the same for the receivers' templates, which may have several lines.
pub fn read_templates(alarms: &mut AlarmSettings) -> Result<(), InvalidSetting> {
    for (index, receiver) in alarms.receiver.iter_mut().enumerate() {
        let text = receiver.template.as_ref().map(read_secret_lines).transpose();
        receiver.template =
            text.map_err(InvalidSetting::at(&[&"receiver", &index]))?.map(Secret::Text);
    }
    Ok(())
}

/// Returns a secret's text, without the byte order mark and white space that an editor may add.
pub fn read_secret(secret: &Secret) -> Result<String, Invalid> {
    match read_secret_lines(secret)? {
        text if text.is_empty() || text.contains(char::is_control) => {
            Err(Invalid::new("a secret is one line of text"))
        }
        text => Ok(text),
    }
}

/// Like [`read_secret`], for a secret that may have several lines, as a private key does.
pub fn read_secret_lines(secret: &Secret) -> Result<String, Invalid> {
    let text = match secret {
        Secret::Text(text) => text.clone(),
        Secret::Variable { name } => std::env::var(name)
            .map_err(|_| Invalid::new(format!("the variable {name} is not set")))?,
        Secret::File { path } => {
            read_secret_file(path.as_ref()).map_err(|error| Invalid::new(error.to_string()))?
        }
        // A digest stands in for a secret URL in the settings that Kafka stores.
        Secret::Digest { .. } => {
            return Err(Invalid::new(
                "a secret is text, { env = \"NAME\" } or { file = \"PATH\" }",
            ));
        }
    };
    Ok(text.trim_start_matches('\u{feff}').trim().to_owned())
}
