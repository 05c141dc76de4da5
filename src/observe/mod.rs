//! The observers, which the fleet's owner runs. They measure and report; `domain` judges.

pub mod lag;
pub mod probes;
