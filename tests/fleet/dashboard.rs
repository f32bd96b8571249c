//! Asks a real Prometheus what Grafana would ask it for one of the dashboards.

use highwater_tests::{PATIENCE, Prometheus, eventually};
use serde_json::{Value, json};
use std::fmt::Debug;
use std::time::{Instant, UNIX_EPOCH};

const RANGE_SECONDS: f64 = 900.0;

pub struct Dashboard<'a> {
    prometheus: &'a Prometheus,
    json: Value,
    /// Each spelling of each variable, and what replaces it.
    variables: Vec<(String, String)>,
    /// The variables that lack the chosen value, or have none.
    unfilled: Vec<String>,
    now: f64,
}

impl<'a> Dashboard<'a> {
    /// Opens it with these values of its variables. The others take All, or their first value.
    pub fn open(prometheus: &'a Prometheus, name: &str, chosen: &[(&str, &str)]) -> Self {
        let path = format!("{}/../dashboards/{name}.json", env!("CARGO_MANIFEST_DIR"));
        let json: Value = serde_json::from_slice(&std::fs::read(path).unwrap()).unwrap();
        let built_in = [
            ("$__range", format!("{RANGE_SECONDS}s")),
            ("$__interval", "2s".into()),
            ("$__rate_interval", "20s".into()),
        ];
        let mut dashboard = Self {
            prometheus,
            json: json.clone(),
            variables: built_in.map(|(name, value)| (name.into(), value)).into(),
            unfilled: Vec::new(),
            now: UNIX_EPOCH.elapsed().unwrap().as_secs_f64(),
        };
        for variable in list(&json["templating"]["list"]) {
            if variable["type"] == "query" {
                let choice = chosen.iter().find(|(name, _)| variable["name"] == *name);
                dashboard.fill(variable, choice.map(|&(_, value)| value));
            }
        }
        dashboard
    }

    /// The values in a variable's list, in their order.
    pub fn choices(&self, name: &str) -> Vec<String> {
        let mut variables = list(&self.json["templating"]["list"]).iter();
        let query = &variables.find(|it| it["name"] == name).expect(name)["query"];
        if let Some(expr) = text(query).strip_prefix("query_result") {
            // The variable's pattern takes the text from the label `shown`, by which Grafana sorts.
            let mut rows = self.ask(&json!({"expr": expr, "instant": true}));
            rows.sort_by_key(|(labels, _)| text(&labels["shown"]).to_owned());
            return rows.iter().map(|it| text(&it.0[name]).into()).collect();
        }
        let query = self.interpolate(query);
        let arguments = query.strip_prefix("label_values(").unwrap();
        let (series, label) = arguments.trim_end_matches(')').rsplit_once(", ").unwrap();
        let path = format!("/api/v1/label/{label}/values");
        let answer = self.prometheus.get(&path, &[("match[]", series)]);
        list(&answer["data"])
            .iter()
            .map(|it| text(it).into())
            .collect()
    }

    fn fill(&mut self, variable: &Value, choice: Option<&str>) {
        let name = text(&variable["name"]);
        let values = self.choices(name);
        let value = (values.iter().map(String::as_str))
            .find(|&value| choice.is_none_or(|choice| choice == value));
        if value.is_none() {
            self.unfilled.push(format!("variable {name}"));
        }
        let value = value.unwrap_or_default();
        let (plain, regex) = match (choice, variable["allValue"].as_str()) {
            (None, Some(all)) => (all.into(), all.into()),
            _ => (value.into(), regex_format(value)),
        };
        self.variables.push((format!("${name}"), plain));
        self.variables.push((format!("${{{name}:regex}}"), regex));
    }

    fn interpolate(&self, query: &Value) -> String {
        let replace = |query: String, (name, value): &(String, String)| query.replace(name, value);
        self.variables.iter().fold(text(query).into(), replace)
    }

    /// The labels and last value of each series that a target or an annotation gives.
    fn ask(&self, target: &Value) -> Vec<(Value, f64)> {
        let query = self.interpolate(&target["expr"]);
        let (start, end) = ((self.now - RANGE_SECONDS).to_string(), self.now.to_string());
        let answer = if target["instant"] == true {
            let parameters = [("query", &*query), ("time", &end)];
            self.prometheus.get("/api/v1/query", &parameters)
        } else {
            let parameters = [
                ("query", &*query),
                ("start", &start),
                ("end", &end),
                ("step", "2"),
            ];
            self.prometheus.get("/api/v1/query_range", &parameters)
        };
        let last = |series: &Value| {
            let point = list(&series["values"]).last().unwrap_or(&series["value"]);
            (series["metric"].clone(), text(&point[1]).parse().unwrap())
        };
        list(&answer["data"]["result"]).iter().map(last).collect()
    }

    /// The variables, queries and annotations that give nothing, or no number.
    pub fn blanks(&self) -> Vec<String> {
        let targets = list(&self.json["panels"]).iter().flat_map(|panel| {
            list(&panel["targets"]).iter().map(|target| {
                let (title, legend) = (text(&panel["title"]), text(&target["legendFormat"]));
                (format!("{title}: {legend}"), target)
            })
        });
        let annotations = list(&self.json["annotations"]["list"]).iter();
        let annotations = annotations.map(|mark| (format!("annotation {}", mark["name"]), mark));
        let blank = targets.chain(annotations).filter_map(|(name, target)| {
            let has_data = self.ask(target).iter().any(|(_, value)| value.is_finite());
            (!has_data).then_some(name)
        });
        self.unfilled.iter().cloned().chain(blank).collect()
    }

    /// What all the queries of one panel give, in their order.
    pub fn panel(&self, title: &str) -> Vec<(Value, f64)> {
        let mut panels = list(&self.json["panels"]).iter();
        let panel = panels.find(|panel| panel["title"] == title).expect(title);
        let targets = list(&panel["targets"]).iter();
        targets.flat_map(|target| self.ask(target)).collect()
    }

    /// The same, without the labels.
    pub fn values(&self, title: &str) -> Vec<f64> {
        self.panel(title).iter().map(|&(_, value)| value).collect()
    }
}

/// Waits until `look` gives `expected`, and says what it gave if it never does.
#[track_caller]
pub fn settles<T: PartialEq<E> + Debug, E: Debug>(look: impl Fn() -> T, expected: E) {
    let start = Instant::now();
    let seen = eventually("a panel", || {
        Some(look()).filter(|seen| *seen == expected || start.elapsed() > PATIENCE / 2)
    });
    assert_eq!(seen, expected);
}

/// Grafana's `regex` format for variables.
fn regex_format(value: &str) -> String {
    let escaped = value.chars().flat_map(|c| {
        let backslash = r"\^$*+?.()|[]{}/".contains(c).then_some('\\');
        backslash.into_iter().chain([c])
    });
    escaped.collect()
}

fn list(value: &Value) -> &[Value] {
    value.as_array().map_or(&[], Vec::as_slice)
}

fn text(value: &Value) -> &str {
    value.as_str().unwrap()
}
