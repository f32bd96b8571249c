//! Runs each faulty trainer that the tutorial runs, and compares the output with the
//! `text` block that follows the command. In such a block, `…` stands for any output.

use highwater_tests::{Binary, Node};
use std::process::Command;

const TRAINER: &str = "cargo run -p highwater-faults -- ";

fn output_of(node: &Node, mut command: Command) -> String {
    command
        .env("HIGHWATER_DIR", node.status_dir())
        .env("RUST_BACKTRACE", "0")
        // Any core dump goes there.
        .current_dir(node.path(""));
    let output = command.output().unwrap();
    String::from_utf8([output.stdout, output.stderr].concat()).unwrap()
}

fn run(commands: &str) -> String {
    let node = Node::default();
    let run_line = |line: &str| {
        let (binary, (variables, arguments)) = match line.split_once(TRAINER) {
            Some(parts) => (Binary::Faults, parts),
            None => (
                Binary::Report,
                line.split_once("highwater-report ").expect(line),
            ),
        };
        let mut command = binary.command();
        command.envs(
            variables
                .split_whitespace()
                .map(|pair| pair.split_once('=').unwrap()),
        );
        command.args(arguments.split_whitespace());
        output_of(&node, command)
    };
    commands.lines().map(run_line).collect()
}

/// The host's figures include small blocks of the runtime, which depend on the number of cores.
fn is_alike(shown: &str, real: &str) -> bool {
    let number = |word: &str| word.trim_end_matches('%').parse::<f64>().ok();
    match (number(shown), number(real)) {
        (Some(shown), Some(real)) => (shown - real).abs() <= real.abs() / 20.0,
        _ => shown == real,
    }
}

fn is_excerpt(shown: &str, real: &str) -> bool {
    let real: Vec<_> = real.split_whitespace().collect();
    let mut rest = &real[..];
    shown.split('…').all(|piece| {
        let words: Vec<_> = piece.split_whitespace().collect();
        let is_here = |there: &[&str]| words.iter().zip(there).all(|(a, b)| is_alike(a, b));
        let start = match words.len() {
            0 => Some(0),
            length => rest.windows(length).position(is_here),
        };
        start
            .map(|start| rest = &rest[start + words.len()..])
            .is_some()
    })
}

/// Returns how many outputs the page shows.
fn check(page: &str) -> usize {
    let blocks: Vec<_> = page.split("```").skip(1).step_by(2).collect();
    let examples = blocks.windows(2).filter_map(|pair| {
        let commands = pair[0].strip_prefix("sh\n")?;
        let shown = pair[1].strip_prefix("text\n")?;
        commands.contains(TRAINER).then_some((commands, shown))
    });
    let compare = |&(commands, shown): &(&str, &str)| {
        let real = run(commands);
        assert!(
            is_excerpt(shown, &real),
            "The manual says that\n{commands}\nprints\n{shown}\nbut it prints\n{real}"
        );
    };
    examples.inspect(compare).count()
}

#[test]
fn in_the_tutorial() {
    assert_eq!(check(include_str!("../../../docs/memory-too-high.md")), 5);
}

#[test]
fn a_wrong_figure_word_or_order_is_noticed() {
    let real = "Peak 10.2 MiB in forward, step 3";
    assert!(is_excerpt("Peak 10.0 MiB … step 3", real));
    for wrong in ["Peak 12.0 MiB", "in backward,", "step 3 … Peak"] {
        assert!(!is_excerpt(wrong, real), "{wrong}");
    }
}
