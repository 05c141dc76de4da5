//! The stall part of the lag benchmark: the time from a consumer's last progress until each lag
//! monitor calls its group stalled or stopped.

use std::thread::{scope, sleep};
use std::time::{Duration, Instant};

use super::test_group::{TestGroup, sleep_seconds};
use super::tools::Tool;

/// How long the consumer works before it stalls. This fills Burrow's window of ten commits.
const HEALTHY_SECONDS: i64 = 18;
const GIVE_UP_AFTER: Duration = Duration::from_secs(60);

/// Returns how soon each tool flags a consumer that repeats its commit, and one that falls silent.
pub fn measure(prefix: &str, tools: &[Tool]) -> [Vec<String>; 2] {
    scope(|scope| {
        let runs = [true, false].map(|repeats| {
            scope.spawn(move || stall(&format!("{prefix}-stall-{repeats}"), repeats, tools))
        });
        runs.map(|run| run.join().unwrap())
    })
}

fn stall(name: &str, repeats: bool, tools: &[Tool]) -> Vec<String> {
    let group = TestGroup::new(name, 1);
    let [member] = group.join("classic");
    for second in 1..=HEALTHY_SECONDS {
        sleep_seconds(1);
        group.produce(0, 10);
        group.commit(&member, &[second * 10]);
    }
    let since = Instant::now();
    let mut outcomes: Vec<_> = (tools.iter())
        .map(|tool| match tool.ask(name).is_stalled() {
            None => Some("does not say".to_owned()),
            Some(true) => Some("a false alarm before".to_owned()),
            Some(false) => None,
        })
        .collect();
    for tick in (0..).take_while(|_| since.elapsed() < GIVE_UP_AFTER) {
        if tick % 5 == 0 {
            group.produce(0, 10);
            if repeats {
                group.commit(&member, &[HEALTHY_SECONDS * 10]);
            }
        }
        for (tool, outcome) in tools.iter().zip(&mut outcomes).filter(|(_, it)| it.is_none()) {
            let flagged = tool.ask(name).is_stalled() == Some(true);
            *outcome = flagged.then(|| format!("{:.1?}", since.elapsed()));
        }
        if outcomes.iter().all(Option::is_some) {
            break;
        }
        sleep(Duration::from_millis(200));
    }
    outcomes
        .into_iter()
        .map(|it| it.unwrap_or_else(|| format!("not in {GIVE_UP_AFTER:?}")))
        .collect()
}

pub fn print([repeating, silent]: &[Vec<String>; 2], tools: &[Tool]) {
    println!(
        "\nTime to flag a stall, at the defaults: Weir's 45 s, Burrow's 10 commits (1 s apart)"
    );
    println!("{:<18}{:<24}commits nothing", "", "repeats its commit");
    for ((tool, repeating), silent) in tools.iter().zip(repeating).zip(silent) {
        println!("{:<18}{repeating:<24}{silent}", tool.kind.name());
    }
}
