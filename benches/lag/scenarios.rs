//! The accuracy part of the lag benchmark: situations in which lag monitors go wrong.
//!
//! Each situation has one criterion, which is the same for every tool. Where a tool does not offer
//! the figure in question, it is neither right nor wrong. Here a *verdict* is the status that a
//! tool gives a group, and an *alarm* is a verdict that something is wrong.
//!
//! `produce(partition, count)` writes records. `worker(from, pace)` adds a member that commits on
//! partition 0 every second: first the offset `from`, and then `pace` more each time.

use std::process::Command;
use std::thread::scope;
use std::time::{Duration, Instant};

use rdkafka::admin::AdminOptions;
use rdkafka::producer::Producer;

use super::answer::Answer;
use super::test_group::{TestGroup, sleep_seconds};
use super::tools::Tool;
use crate::harness::cleanup::remove_groups_and_topics;
use crate::harness::commits::Committer;
use weir_testkit::kafka::{admin, block_on, brokers};
use weir_testkit::{TIMEOUT, wait_until};

/// The time in which every tool sees a change. Each lists topics and groups every 5 s.
const SETTLE_SECONDS: u64 = 12;
/// A time longer than the 45 s over which Weir judges a group by default, so that its status is
/// final.
const WINDOW_SECONDS: u64 = 55;

/// For each tool, whether its answer is right (`None` if it offers none), and the answer as text.
type Grades = Vec<(Option<bool>, String)>;
/// Sets up a situation on a topic and a group of the given name, and grades the tools.
type Scenario = fn(&str, &[Tool]) -> Grades;

pub struct Row {
    situation: &'static str,
    criterion: &'static str,
    grades: Grades,
}

/// Each situation's title, its criterion in words, and the function that runs it.
const SCENARIOS: [(&str, &str, Scenario); 14] = [
    ("An ordinary group", "the lag that Kafka's own tool gives", ordinary),
    ("Only a transaction marker is left", "lag 0", marker),
    ("An open transaction", "names the 7 held records; an alarm is wrong", open_transaction),
    ("A partition has no commit", "lag 4, from the log start; 0 is not offered", no_commit),
    ("Retention passed the commit", "lag 3, and 8 lost if it counts those", retention),
    ("Commits race the reads", "the least of 30 answers is not negative", race),
    ("Idle and caught up", "lag 0, and no age or alarm", idle),
    ("A quiet topic, rare commits", "no alarm for a record that has just come", quiet),
    ("A burst after silence", "age within 3 s, and a longer drain time if any", burst),
    ("Offsets reset", "the verdict is a rewind", reset),
    ("Topic recreated", "lag 55 of the new topic, and no rewind", recreated),
    ("Group deleted", "the group is gone", deleted),
    ("Every consumer died", "lag 7, and an alarm if it has verdicts", died),
    ("A KIP-848 group", "lag 2, and 2 members if it counts those", kip_848),
];

pub fn side_by_side(prefix: &str, tools: &[Tool]) -> Vec<Row> {
    scope(|scope| {
        let running: Vec<_> = (SCENARIOS.into_iter().enumerate())
            .map(|(index, (situation, criterion, scenario))| {
                let grades = move || scenario(&format!("{prefix}-{index}"), tools);
                scope.spawn(move || Row { situation, criterion, grades: grades() })
            })
            .collect();
        running.into_iter().map(|row| row.join().unwrap()).collect()
    })
}

pub fn print(rows: &[Row], tools: &[Tool]) {
    let words = [(Some(true), "right"), (Some(false), "WRONG"), (None, "not offered")];
    for Row { situation, criterion, grades } in rows {
        println!("\n{situation}: {criterion}");
        for (tool, (grade, answer_text)) in tools.iter().zip(grades) {
            let (_, word) = words.iter().find(|(of, _)| of == grade).unwrap();
            println!("  {:<16}{word:<14}{answer_text}", tool.kind.name());
        }
    }
    println!();
    for (index, tool) in tools.iter().enumerate() {
        let counts = words.map(|(grade, word)| {
            let count = rows.iter().filter(|row| row.grades[index].0 == grade).count();
            format!("{} {count}", word.to_lowercase())
        });
        println!("{:<18}{}", tool.kind.name(), counts.join(", "));
    }
    // Only these situations compare the tools on equal terms.
    let shared = || rows.iter().filter(|row| row.grades.iter().all(|(grade, _)| grade.is_some()));
    println!("\nOf the {} situations in which every tool offers an answer:", shared().count());
    for (index, tool) in tools.iter().enumerate() {
        let right = shared().filter(|row| row.grades[index].0 == Some(true)).count();
        println!("{:<18}right {right}, wrong {}", tool.kind.name(), shared().count() - right);
    }
}

fn grade_tools(group: &str, tools: &[Tool], criterion: impl Fn(&Answer) -> Option<bool>) -> Grades {
    let answers = tools.iter().map(|tool| tool.ask(group));
    answers.map(|answer| (criterion(&answer), answer.to_string())).collect()
}

/// Returns the sum of the LAG column of `kafka-consumer-groups --describe`.
fn lag_by_kafka(group: &str) -> i64 {
    let mut tool = Command::new(concat!(env!("CARGO_MANIFEST_DIR"), "/dev/stack"));
    tool.args(["tool", "ConsumerGroupCommand", "--bootstrap-server", &brokers()]);
    let output = tool.args(["--describe", "--group", group]).output().unwrap();
    let table = String::from_utf8_lossy(&output.stdout);
    let mut rows = table.lines().map(|row| row.split_whitespace().collect::<Vec<_>>());
    let column = rows.find_map(|row| row.iter().position(|title| *title == "LAG"));
    let column = column.unwrap_or_else(|| panic!("Kafka's tool gave no table: {output:?}"));
    rows.filter_map(|row| row.get(column)?.parse::<i64>().ok()).sum()
}

/// Creates a topic and waits until Burrow has listed it. Burrow drops any earlier commit.
fn listed(name: &str, partitions: i32) -> TestGroup {
    let group = TestGroup::new(name, partitions);
    sleep_seconds(7);
    group
}

fn ordinary(name: &str, tools: &[Tool]) -> Grades {
    let group = listed(name, 3);
    (0..3).for_each(|partition| group.produce(partition, 100));
    let [member] = group.join("classic");
    group.commit(&member, &[100, 63, 9]);
    sleep_seconds(SETTLE_SECONDS);
    let lag = lag_by_kafka(name);
    let grades = grade_tools(name, tools, |it| Some(it.lag == Some(lag)));
    grades
        .into_iter()
        .map(|(grade, answer_text)| (grade, format!("{answer_text} (Kafka: {lag})")))
        .collect()
}

fn marker(name: &str, tools: &[Tool]) -> Grades {
    let group = TestGroup::new(name, 1);
    group.transaction(3).commit_transaction(TIMEOUT).unwrap();
    let _worker = group.worker(3, 0);
    sleep_seconds(SETTLE_SECONDS);
    grade_tools(name, tools, |it| Some(it.lag == Some(0)))
}

fn open_transaction(name: &str, tools: &[Tool]) -> Grades {
    let group = TestGroup::new(name, 1);
    group.produce(0, 2);
    // The transaction has 7 records. `held` is the lag that a tool attributes to it.
    let (_worker, open) = (group.worker(2, 0), group.transaction(7));
    sleep_seconds(WINDOW_SECONDS);
    let grades = grade_tools(name, tools, |it| match it.is_ok() {
        Some(false) => Some(false),
        _ => it.held.map(|held| held == 7),
    });
    open.abort_transaction(TIMEOUT).unwrap();
    grades
}

fn no_commit(name: &str, tools: &[Tool]) -> Grades {
    let group = TestGroup::new(name, 2);
    group.produce(0, 5);
    group.produce(1, 10);
    block_on(admin().delete_records(&group.offsets(&[0, 6]), &AdminOptions::new())).unwrap();
    let _worker = group.worker(5, 0);
    sleep_seconds(SETTLE_SECONDS);
    grade_tools(name, tools, |it| (it.lag != Some(0)).then_some(it.lag == Some(4)))
}

fn retention(name: &str, tools: &[Tool]) -> Grades {
    let (group, admin) = (TestGroup::new(name, 1), admin());
    let _worker = group.worker(2, 0);
    // These 10 records are three hours old, and the topic keeps two hours.
    group.produce_aged(0, 10, 3);
    wait_until("retention", || admin.inner().fetch_watermarks(name, 0, TIMEOUT) == Ok((10, 10)));
    group.produce(0, 3);
    sleep_seconds(SETTLE_SECONDS);
    grade_tools(name, tools, |it| Some(it.lag == Some(3) && it.lost.is_none_or(|lost| lost == 8)))
}

fn race(name: &str, tools: &[Tool]) -> Grades {
    let group = listed(name, 1);
    let [member] = group.join("classic");
    scope(|scope| {
        let least = scope.spawn(|| {
            sleep_seconds(SETTLE_SECONDS);
            let rounds = (0..30).map(|_| {
                sleep_seconds(1);
                tools.iter().map(|tool| tool.ask(name).lag).collect::<Vec<_>>()
            });
            rounds.reduce(|least, next| least.iter().zip(next).map(|(a, b)| b.min(*a)).collect())
        });
        for end in (1..).take_while(|_| !least.is_finished()) {
            group.produce(0, 1);
            group.commit(&member, &[end]);
        }
        let grade = |lag| (Some(lag >= Some(0)), Answer { lag, ..Answer::default() }.to_string());
        least.join().unwrap().unwrap().into_iter().map(grade).collect()
    })
}

fn idle(name: &str, tools: &[Tool]) -> Grades {
    let group = TestGroup::new(name, 1);
    // These 5 records are an hour old.
    group.produce_aged(0, 5, 1);
    let _worker = group.worker(5, 0);
    sleep_seconds(WINDOW_SECONDS);
    grade_tools(name, tools, |it| {
        Some(it.lag == Some(0) && it.age_ms <= Some(0) && it.is_ok() != Some(false))
    })
}

fn quiet(name: &str, tools: &[Tool]) -> Grades {
    let group = listed(name, 1);
    let [member] = group.join("classic");
    group.produce(0, 1);
    group.commit(&member, &[1]);
    sleep_seconds(WINDOW_SECONDS - 7);
    group.produce(0, 1);
    sleep_seconds(4);
    grade_tools(name, tools, |it| it.is_ok().map(|is_ok| is_ok && it.lag == Some(1)))
}

fn burst(name: &str, tools: &[Tool]) -> Grades {
    let group = TestGroup::new(name, 1);
    // This record is an hour old.
    group.produce_aged(0, 1, 1);
    let resting = group.worker(1, 0);
    sleep_seconds(7);
    drop(resting);
    group.produce(0, 5_000);
    let arrived = Instant::now();
    let _worker = group.worker(1, 5);
    sleep_seconds(WINDOW_SECONDS - 5);
    grade_tools(name, tools, |it| {
        let error = Duration::from_millis(it.age_ms? as u64).abs_diff(arrived.elapsed());
        Some(error.as_secs() < 3 && it.drain_ms.is_none_or(|drain| Some(drain) > it.age_ms))
    })
}

fn reset(name: &str, tools: &[Tool]) -> Grades {
    let group = TestGroup::new(name, 1);
    group.produce(0, 1_000);
    let worker = group.worker(900, 1);
    sleep_seconds(SETTLE_SECONDS + 8);
    worker.seek(20);
    sleep_seconds(4);
    grade_tools(name, tools, Answer::is_rewound)
}

fn recreated(name: &str, tools: &[Tool]) -> Grades {
    let group = TestGroup::new(name, 1);
    group.produce(0, 50);
    let worker = group.worker(40, 0);
    sleep_seconds(SETTLE_SECONDS);
    drop(worker);
    block_on(admin().delete_topics(&[name], &AdminOptions::new())).unwrap();
    sleep_seconds(1);
    let group = TestGroup::new(name, 1);
    group.produce(0, 60);
    let _worker = group.worker(5, 0);
    sleep_seconds(SETTLE_SECONDS);
    grade_tools(name, tools, |it| Some(it.lag == Some(55) && it.is_rewound() != Some(true)))
}

fn deleted(name: &str, tools: &[Tool]) -> Grades {
    let group = TestGroup::new(name, 1);
    group.produce(0, 5);
    let worker = group.worker(1, 0);
    sleep_seconds(SETTLE_SECONDS);
    drop(worker);
    let before = grade_tools(name, tools, |it| Some(it.lag.is_some()));
    let outcome = block_on(admin().delete_groups(&[name], &AdminOptions::new()));
    outcome.unwrap().remove(0).unwrap();
    sleep_seconds(SETTLE_SECONDS);
    let after = grade_tools(name, tools, |it| Some(*it == Answer::default()));
    // A tool that never knew the group has not shown that it forgets.
    let grades = before.into_iter().zip(after);
    grades
        .map(|((knew, _), (grade, answer_text))| {
            (grade.filter(|_| knew == Some(true)), answer_text)
        })
        .collect()
}

fn died(name: &str, tools: &[Tool]) -> Grades {
    let group = TestGroup::new(name, 1);
    group.produce(0, 5);
    let worker = group.worker(5, 0);
    sleep_seconds(SETTLE_SECONDS);
    drop(worker);
    group.produce(0, 7);
    sleep_seconds(WINDOW_SECONDS - SETTLE_SECONDS);
    grade_tools(name, tools, |it| Some(it.lag == Some(7) && it.is_stalled() != Some(false)))
}

fn kip_848(name: &str, tools: &[Tool]) -> Grades {
    let group = listed(name, 2);
    group.produce(0, 5);
    let [member, _other] = group.join("consumer");
    group.commit(&member, &[3, 0]);
    sleep_seconds(SETTLE_SECONDS);
    grade_tools(name, tools, |it| {
        Some(it.lag == Some(2) && it.members.is_none_or(|count| count == 2))
    })
}

/// Commits for thousands of groups. This loads the tools, so it runs after the other scenarios.
pub fn throwaway_groups(prefix: &str, tools: &[Tool]) -> Row {
    const GROUPS: usize = 3_000;
    let group = TestGroup::new(&format!("{prefix}-survivor"), 1);
    group.produce(0, 5);
    let _worker = group.worker(2, 0);
    let groups: Vec<_> = (0..GROUPS).map(|index| format!("{prefix}-once-{index}")).collect();
    sleep_seconds(6);
    scope(|scope| {
        for some in groups.chunks(GROUPS / 10) {
            let (mut committer, topic) = (Committer::connect(), &group.name);
            scope.spawn(move || some.iter().for_each(|group| committer.commit(group, topic, 1, 5)));
        }
    });
    sleep_seconds(SETTLE_SECONDS);
    let grades = tools.iter().map(|tool| {
        let (held, live) = (tool.groups(), tool.ask(&group.name));
        let grade = if live.lag == Some(3) { (held < GROUPS).then_some(true) } else { Some(false) };
        (grade, format!("holds {held} groups; the live one: {live}"))
    });
    let grades = grades.collect();
    remove_groups_and_topics(&groups, &[]);
    Row {
        situation: "3,000 throwaway groups",
        criterion: "holds fewer, and still has a live group's lag 3; no limit is not offered",
        grades,
    }
}
