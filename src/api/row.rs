//! One row of a sorted table. Letters and alarms are too many for a view, so they are listed in
//! such tables and read a page at a time.

#[derive(Clone, Debug, PartialEq)]
pub struct Row {
    /// Identifies the row as `GROUP\tID`. A letter's group is its service, and an alarm's is empty.
    pub name: String,
    /// The sort key, `GROUP\t…\tID`, and the row's JSON. `None` removes the row.
    pub content: Option<(String, Vec<u8>)>,
}

impl Row {
    pub fn removed(name: String) -> Self {
        Self { name, content: None }
    }
}
