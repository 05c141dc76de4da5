//! Temporary files, such as config files and secrets.

use tempfile::NamedTempFile;

/// Creates a file with this content, which is deleted when it is dropped.
pub fn temp_file(text: impl AsRef<[u8]>) -> NamedTempFile {
    let file = NamedTempFile::new().unwrap();
    std::fs::write(&file, text).unwrap();
    file
}

pub fn path_of(file: &NamedTempFile) -> &str {
    file.path().to_str().unwrap()
}
