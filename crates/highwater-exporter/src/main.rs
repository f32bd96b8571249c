//! The `highwater-exporter` binary, of which each node runs one.
#![forbid(unsafe_code)]

use clap::{Arg, ArgAction, ArgMatches, CommandFactory, FromArgMatches, Parser, ValueEnum};
use highwater_exporter::{Builder, Collector, Exporter};
use std::path::PathBuf;
use std::process::ExitCode;
use tokio::signal::unix::{SignalKind, signal};
use tracing::level_filters::LevelFilter;
use tracing_subscriber::prelude::*;

/// Serves this node's trainers and GPUs to Prometheus, with a live page at /.
#[derive(Parser)]
#[command(version, args_override_self = true)]
struct Flags {
    /// Where to listen: HOST:PORT, or :PORT for all interfaces; can be repeated
    #[arg(
        long = "web.listen-address",
        value_name = "ADDRESS",
        default_value = "127.0.0.1:10090"
    )]
    listen_addresses: Vec<String>,
    /// The path of the metrics
    #[arg(
        long = "web.telemetry-path",
        value_name = "PATH",
        default_value = "/metrics"
    )]
    telemetry_path: String,
    /// A file that sets up TLS and passwords, in the format of Prometheus's exporter toolkit
    #[arg(long = "web.config.file", value_name = "FILE")]
    web_config_file: Option<PathBuf>,
    /// How many scrapes may wait at once; 0 for no limit
    #[arg(long = "web.max-requests", value_name = "N", default_value_t = 40)]
    max_requests: usize,
    /// A status directory; can be repeated [default: $HIGHWATER_DIR, else /run/highwater and
    /// /dev/shm/highwater]
    #[arg(long = "status.dir", value_name = "DIR")]
    status_dirs: Vec<PathBuf>,
    /// The least severity that is logged
    #[arg(
        long = "log.level",
        value_name = "LEVEL",
        default_value = "info",
        ignore_case = true
    )]
    log_level: LogLevel,
    /// The form of the log, which goes to standard error
    #[arg(
        long = "log.format",
        value_name = "FORMAT",
        default_value = "logfmt",
        ignore_case = true
    )]
    log_format: LogFormat,
}

#[derive(Clone, Copy, ValueEnum)]
enum LogLevel {
    Debug,
    Info,
    #[value(alias = "warning")]
    Warn,
    Error,
}

#[derive(Clone, Copy, ValueEnum)]
enum LogFormat {
    Logfmt,
    Json,
}

fn main() -> ExitCode {
    let switches = Collector::ALL
        .iter()
        .flat_map(|&collector| switches(collector));
    let matches = Flags::command().args(switches).get_matches();
    let flags = Flags::from_arg_matches(&matches).unwrap_or_else(|error| error.exit());
    start_logging(&flags);
    match serve(builder(flags, &matches)) {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            tracing::error!("{error:#}");
            ExitCode::FAILURE
        }
    }
}

fn switch_names(collector: Collector) -> [String; 2] {
    ["", "no-"].map(|prefix| format!("{prefix}collector.{}", collector.as_str()))
}

/// `--collector.NAME` and `--no-collector.NAME`, of which the last one counts.
fn switches(collector: Collector) -> [Arg; 2] {
    let help = match collector {
        Collector::Trainer => "Serve each trainer's memory, progress and end [default: on]",
        Collector::Scope => "Serve memory scope by scope [default: on]",
        Collector::Chunk => "Serve chunks, their traffic and transitions [default: on]",
        Collector::Gpu => "Serve each GPU's memory and its breakdown [default: on]",
        Collector::Process => "Serve the GPU memory of each process [default: off]",
        _ => "Turn this collector on",
    };
    let [on, off] = switch_names(collector);
    let switch = |name: &String| {
        Arg::new(name)
            .long(name)
            .action(ArgAction::SetTrue)
            .help_heading("Collectors")
    };
    [
        switch(&on).help(help),
        switch(&off).help("Turn that off").overrides_with(&on),
    ]
}

fn builder(flags: Flags, matches: &ArgMatches) -> Builder {
    let mut builder = (flags.status_dirs.into_iter())
        .fold(Exporter::node(), Builder::status_dir)
        .listen_addresses(without_packaged_default(flags.listen_addresses))
        .telemetry_path(flags.telemetry_path)
        .max_requests(flags.max_requests);
    if let Some(path) = flags.web_config_file {
        builder = builder.web_config_file(path);
    }
    for &collector in Collector::ALL {
        let [on, off] = switch_names(collector);
        if matches.get_flag(&on) {
            builder = builder.enable(collector);
        } else if matches.get_flag(&off) {
            builder = builder.disable(collector);
        }
    }
    builder
}

/// The systemd unit and the image start with `--web.listen-address=:10090`, and promise that an
/// address of the operator's replaces it. Serving both would open a port that was meant to be closed.
fn without_packaged_default(mut addresses: Vec<String>) -> Vec<String> {
    if addresses.len() > 1 && addresses[0] == ":10090" {
        addresses.remove(0);
        if !addresses.iter().any(|address| address == ":10090") {
            tracing::info!("the later addresses replace :10090; to serve it too, give it last");
        }
    }
    addresses
}

fn start_logging(flags: &Flags) {
    let level = match flags.log_level {
        LogLevel::Debug => LevelFilter::DEBUG,
        LogLevel::Info => LevelFilter::INFO,
        LogLevel::Warn => LevelFilter::WARN,
        LogLevel::Error => LevelFilter::ERROR,
    };
    // The layer would report a closed standard error on standard error, and so panic.
    let layer = tracing_subscriber::fmt::layer()
        .with_writer(std::io::stderr)
        .log_internal_errors(false);
    let layer = match flags.log_format {
        LogFormat::Json => layer.json().flatten_event(true).with_target(false).boxed(),
        LogFormat::Logfmt => layer
            .event_format(tracing_logfmt::EventsFormatter::default())
            .boxed(),
    };
    tracing_subscriber::registry()
        .with(layer)
        .with(level)
        .init();
}

#[tokio::main(flavor = "current_thread")]
async fn serve(builder: Builder) -> anyhow::Result<()> {
    let mut terminate = signal(SignalKind::terminate())?;
    let mut interrupt = signal(SignalKind::interrupt())?;
    let exporter = builder.start()?;
    let version = env!("CARGO_PKG_VERSION");
    tracing::info!(address = %exporter.address(), url = exporter.url(), version, "listening");
    for address in &exporter.addresses()[1..] {
        tracing::info!(%address, "also listening");
    }
    tokio::select! {
        _ = terminate.recv() => {}
        _ = interrupt.recv() => {}
    }
    drop(exporter);
    tracing::info!("stopped");
    Ok(())
}
