//! Reads small text files, such as config files and passwords, as editors and platforms save them.

use std::io::{self, ErrorKind, Read};
use std::path::Path;

pub const MAX_FILE_BYTES: u64 = 1024 * 1024;

/// Returns the text of a file of up to 1 MiB, without a byte order mark. An error names the file.
pub fn read_text(path: &Path) -> io::Result<String> {
    let (mut text, name) = (String::new(), path.display());
    let read = std::fs::File::open(path)
        .and_then(|file| file.take(MAX_FILE_BYTES + 1).read_to_string(&mut text));
    let problem = match read {
        Ok(size) if size as u64 <= MAX_FILE_BYTES => {
            return Ok(text.trim_start_matches('\u{feff}').to_owned());
        }
        Ok(_) => format!("{name} is larger than the limit of {MAX_FILE_BYTES} bytes"),
        Err(error) if error.kind() == ErrorKind::InvalidData => {
            format!("cannot read {name}: it is not UTF-8 text, so save it as UTF-8")
        }
        Err(error) => format!("cannot read {name}: {error}"),
    };
    Err(io::Error::other(problem))
}

/// Returns the secret in a file, without the white space around it. It may have several lines, as a
/// private key does.
pub fn read_secret_file(path: &Path) -> io::Result<String> {
    match read_text(path)?.trim() {
        "" => Err(io::Error::other(format!("{} is empty", path.display()))),
        secret => Ok(secret.to_owned()),
    }
}
