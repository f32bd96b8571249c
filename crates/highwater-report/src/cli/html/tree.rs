//! All scopes as a tree that folds, with forward and backward side by side.

use crate::draw::page::figure;
use crate::draw::scopes::{gauge, gauge_keys};
use highwater_analysis::summary::{ScopeRow, Tables};
use highwater_analysis::words::text::{bytes, change, count, layer, plain};
use highwater_status::Phase;
use maud::{Markup, html};
use std::collections::HashMap;

const MAX_SCOPES: usize = 2000;
/// Deeper scopes are listed flat. A browser limits how far elements may nest.
const MAX_LEVELS: usize = 32;
/// The phases that share a tree.
const SIDE_BY_SIDE: [&[Phase]; 4] = [
    &[Phase::Forward, Phase::Backward],
    &[Phase::Optimizer],
    &[Phase::Eval],
    &[Phase::Other],
];

/// One path, with its row in each phase.
#[derive(Default)]
struct Node<'a> {
    rows: Vec<&'a ScopeRow>,
    children: Vec<usize>,
    level: usize,
}

struct Tree<'a> {
    tables: &'a Tables,
    phases: Vec<Phase>,
    /// The first node is the root, which has no rows.
    nodes: Vec<Node<'a>>,
    /// The largest growth, which fills a bar.
    scale: u64,
}

pub fn figures(tables: &Tables) -> Markup {
    let rows = tables.largest(MAX_SCOPES);
    let shown = rows.iter().filter(|row| row.is_scope()).count() as u64;
    let total = (tables.scopes.len() as u64).saturating_add(tables.scopes_omitted);
    let hint = match shown < total {
        true => format!("the largest {shown} of {}", count(total, "scope")),
        false => "each with the scopes inside it".into(),
    };
    let content = html! {
        label.unfold { input type="checkbox"; " Unfold all" }
        @for phases in SIDE_BY_SIDE { (Tree::new(tables, &rows, phases).draw()) }
        (gauge_keys())
    };
    let title = format!("All scopes{}", tables.suffix());
    html! { @if shown > 0 { (figure(&title, &hint, content)) } }
}

impl<'a> Tree<'a> {
    fn new(tables: &'a Tables, rows: &[&'a ScopeRow], phases: &[Phase]) -> Self {
        let in_phase = |&phase: &Phase| rows.iter().copied().filter(move |it| it.phase == phase);
        let mut nodes = vec![Node::default()];
        let mut index = HashMap::new();
        for row in phases.iter().flat_map(in_phase) {
            let node = *index.entry(row.scope.as_str()).or_insert_with(|| {
                nodes.push(Node::default());
                nodes.len() - 1
            });
            nodes[node].rows.push(row);
        }
        // A parent's path is shorter than its child's, so its level is known first.
        let mut by_length: Vec<usize> = (1..nodes.len()).collect();
        by_length.sort_by_key(|&node| nodes[node].rows[0].scope.len());
        for node in by_length {
            let parents = nodes[node].rows[0].possible_parents();
            let mut parents = parents.filter_map(|path| index.get(path).copied());
            let parent = parents
                .find(|&it| nodes[it].level < MAX_LEVELS)
                .unwrap_or(0);
            nodes[node].level = nodes[parent].level + 1;
            nodes[parent].children.push(node);
        }
        nodes
            .iter_mut()
            .for_each(|node| node.children.sort_unstable());
        let is_used = |phase: &Phase| in_phase(phase).next().is_some();
        Self {
            tables,
            phases: phases.iter().copied().filter(is_used).collect(),
            nodes,
            scale: rows.iter().map(|row| row.growth_bytes).max().unwrap_or(0),
        }
    }

    fn draw(&self) -> Markup {
        html! {
            @if self.nodes.iter().flat_map(|node| &node.rows).any(|row| row.is_scope()) {
                div.tree {
                    div.row.head {
                        span.name {}
                        @for phase in &self.phases {
                            span.phase { b { (phase) } span.bar {} span.n { "Growth" } span.n { "Retained" } }
                        }
                    }
                    @for &child in &self.nodes[0].children { (self.branch(&self.nodes[child], "")) }
                }
            }
        }
    }

    /// A node and all below it. The way to the marked scope is unfolded.
    fn branch(&self, node: &Node, parent: &str) -> Markup {
        let path = node.rows[0].scope.as_str();
        // The whole path is there, so that a browser's search finds it.
        let (outer, name) = path
            .strip_prefix(parent)
            .map_or(("", path), |rest| (parent, rest));
        let class = node.rows[0].class.as_deref();
        let is_marked = node.rows.iter().any(|row| self.tables.is_marked(row));
        let label = html! {
            code.marked[is_marked] { span.muted { (plain(outer)) } (layer(name, class)) }
            @if node.rows.iter().any(|row| row.is_open_scope()) { " " span.chip.bad { "open" } }
            @if node.rows.iter().any(|row| row.estimate) { " " small { "estimate" } }
        };
        let cells = self.cells(node, node.level, label, |it| {
            (it.growth_bytes, it.retained_bytes)
        });
        if node.children.is_empty() {
            return html! { div.row { (cells) } };
        }
        let marked = &self.tables.marked;
        let inside = marked.scope.as_ref().and_then(|it| it.strip_prefix(path));
        let leads_to_mark = inside.is_some_and(|rest| rest.starts_with('.'))
            && marked
                .phase
                .is_some_and(|phase| self.phases.contains(&phase));
        let own = |row: &ScopeRow| (row.own_growth_bytes, row.own_retained_bytes);
        html! {
            details open[leads_to_mark || self.nodes[0].children.len() == 1 && node.level == 1] {
                summary.row { (cells) }
                @for &child in &node.children { (self.branch(&self.nodes[child], path)) }
                @if node.rows.iter().any(|row| row.has_children() && own(row) != (0, 0)) {
                    div.row { (self.cells(node, node.level + 1, html! { small { "its own share" } }, own)) }
                }
            }
        }
    }

    fn cells(
        &self,
        node: &Node,
        level: usize,
        label: Markup,
        figures: fn(&ScopeRow) -> (u64, i64),
    ) -> Markup {
        html! {
            span.name style={ "--level:" (level - 1) } { (label) }
            @for &phase in &self.phases {
                span.phase {
                    @if let Some(row) = node.rows.iter().find(|row| row.phase == phase) {
                        @let (growth, retained) = figures(row);
                        (gauge(growth, retained, self.scale))
                        span.n { (bytes(growth)) } span.n { (change(retained)) }
                    }
                }
            }
        }
    }
}
