//! The stall part of the lag benchmark: the time from a consumer's last progress until each lag
//! monitor calls its group stalled or stopped, and whether it says so of a healthy group.

use std::thread::{scope, sleep};
use std::time::{Duration, Instant};

use super::test_group::{TestGroup, sleep_seconds};
use super::tools::Tool;

/// How long the consumer works before it stalls. This fills Burrow's window of ten commits.
const HEALTHY_SECONDS: i64 = 18;
const GIVE_UP_AFTER: Duration = Duration::from_secs(60);

/// The column of each case, and what its consumer does.
const CASES: [(&str, Case); 5] = [
    ("repeats its commit", |name, tools| stall(name, true, tools)),
    ("commits nothing", |name, tools| stall(name, false, tools)),
    ("commits rarely", |name, tools| healthy(name, |second| second % 20 == 0, None, tools)),
    ("commits in bursts", |name, tools| healthy(name, |second| second % 23 < 8, None, tools)),
    ("rebalances", |name, tools| healthy(name, |it| !(20..40).contains(&it), Some(20), tools)),
];

type Case = fn(&str, &[Tool]) -> Vec<String>;

/// Returns, for each of the `CASES`, how soon each tool flags the group.
pub fn measure(prefix: &str, tools: &[Tool]) -> Vec<Vec<String>> {
    scope(|scope| {
        let runs = Vec::from_iter(CASES.into_iter().enumerate().map(|(index, (_, case))| {
            scope.spawn(move || case(&format!("{prefix}-stall-{index}"), tools))
        }));
        runs.into_iter().map(|run| run.join().unwrap()).collect()
    })
}

/// Runs a consumer that commits in the seconds that `commits` picks, and that another replaces in
/// the second `replaced`. Returns whether each tool has raised a false alarm.
fn healthy(
    name: &str,
    commits: fn(i64) -> bool,
    replaced: Option<i64>,
    tools: &[Tool],
) -> Vec<String> {
    let group = TestGroup::new(name, 1);
    let [mut member] = group.join("classic");
    group.commit(&member, &[0]);
    let mut alarms = vec![None; tools.len()];
    for second in 1..=50 {
        sleep_seconds(1);
        group.produce(0, 10);
        if replaced == Some(second) {
            drop(member);
            sleep_seconds(2);
            [member] = group.join("classic");
        }
        if commits(second) {
            group.commit(&member, &[second * 10]);
        }
        // A group without members is rightly called stopped, until the tool has seen the new one.
        if replaced.is_none_or(|then| !(then..then + 3).contains(&second)) {
            for (tool, alarm) in tools.iter().zip(&mut alarms) {
                *alarm = tool.ask(name).is_stalled().max(*alarm);
            }
        }
    }
    let word = |alarm| match alarm {
        None => "does not say",
        Some(true) => "a false alarm",
        Some(false) => "no alarm",
    };
    alarms.into_iter().map(|alarm| word(alarm).to_owned()).collect()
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

pub fn print(cases: &[Vec<String>], tools: &[Tool]) {
    println!(
        "\nTime to flag a stall of a group that commits each second, and three healthy groups"
    );
    println!("{:<18}{}", "", CASES.map(|(name, _)| format!("{name:<22}")).concat());
    for (index, tool) in tools.iter().enumerate() {
        let cells = Vec::from_iter(cases.iter().map(|case| format!("{:<22}", case[index])));
        println!("{:<18}{}", tool.kind.name(), cells.concat());
    }
}
