//! Budgets. A dependency's `max_rate` is one rate for all queues that use it and for the retries of
//! dead letters that go to it. Each of those *callers* gets a *share*, which follows its demand.

mod budget;
mod callers;
mod table;

pub use budget::Budget;
pub use callers::CallerLoad;
pub use table::Budgets;
