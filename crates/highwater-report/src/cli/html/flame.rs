//! A flame graph of scopes by growth, with the phases on top and each scope under its parent.

use super::tile::Tile;
use crate::draw::chart::SIZE;
use crate::draw::page::figure;
use highwater_analysis::summary::{ScopeRow, Tables};
use highwater_analysis::words::text::{bytes, change};
use highwater_status::Phase;
use maud::{Markup, html};
use std::collections::HashMap;

const MAX_SCOPES: usize = 2000;
const MAX_LEVELS: usize = 16;

/// The first nodes are the phases, and the others are scopes.
#[derive(Default)]
struct Node<'a> {
    phase: Phase,
    row: Option<&'a ScopeRow>,
    growth: Option<u64>,
    children: Vec<usize>,
    /// Its growth, or its children's weights together if those are more.
    weight: f64,
}

pub fn chart(tables: &Tables) -> Markup {
    let mut nodes = tree(tables);
    let roots: Vec<_> = (0..Phase::ALL.len()).collect();
    let total: f64 = roots.iter().map(|&root| weigh(&mut nodes, root, 0)).sum();
    if total == 0.0 {
        return html! {};
    }
    let mut layout = Layout {
        tables,
        nodes: &nodes,
        scale: SIZE / total,
        levels: Vec::new(),
    };
    layout.place(&roots, 0.0, 0);
    let title = format!("Flame graph of growth{}", tables.suffix());
    let hint = "a box is as wide as its scope's growth, or as its children together where they \
                use the same memory in turn";
    let content = html! {
        div.flame { @for level in layout.levels { div.track { @for tile in level { (tile) } } } }
    };
    figure(&title, hint, content)
}

fn tree(tables: &Tables) -> Vec<Node<'_>> {
    let root = |&phase: &Phase| {
        let row = tables.phases.iter().find(|row| row.phase == phase);
        Node {
            phase,
            growth: row.and_then(|row| row.growth_bytes),
            ..Node::default()
        }
    };
    let mut nodes: Vec<Node> = Phase::ALL.iter().map(root).collect();
    let mut rows = tables.largest(MAX_SCOPES);
    rows.retain(|row| row.growth_bytes > 0 && !tables.is_bystander(row));
    let mut index = HashMap::new();
    for &row in &rows {
        index.insert((row.phase, row.scope.as_str()), nodes.len());
        nodes.push(Node {
            phase: row.phase,
            row: Some(row),
            growth: Some(row.growth_bytes),
            ..Node::default()
        });
    }
    for (child, row) in (Phase::ALL.len()..).zip(rows) {
        let scope =
            (row.possible_parents()).find_map(|path| index.get(&(row.phase, path)).copied());
        let phase = Phase::ALL.iter().position(|&phase| phase == row.phase);
        nodes[scope.or(phase).unwrap_or(0)].children.push(child);
    }
    nodes
}

fn weigh(nodes: &mut [Node], node: usize, level: usize) -> f64 {
    if level + 1 == MAX_LEVELS {
        nodes[node].children.clear();
    }
    let children = nodes[node].children.clone().into_iter();
    let inside: f64 = children.map(|child| weigh(nodes, child, level + 1)).sum();
    nodes[node].weight = inside.max(nodes[node].growth.unwrap_or(0) as f64);
    nodes[node].weight
}

struct Layout<'a> {
    tables: &'a Tables,
    nodes: &'a [Node<'a>],
    /// A chart's units for each byte.
    scale: f64,
    levels: Vec<Vec<Markup>>,
}

impl Layout<'_> {
    fn place(&mut self, siblings: &[usize], mut x: f64, level: usize) {
        for node in siblings.iter().map(|&index| &self.nodes[index]) {
            let width = node.weight * self.scale;
            let tile = self.tile(node, x, width);
            if width > 0.0 && !tile.0.is_empty() {
                self.levels
                    .resize_with(self.levels.len().max(level + 1), Vec::new);
                self.levels[level].push(tile);
                self.place(&node.children, x, level + 1);
            }
            x += width;
        }
    }

    fn tile(&self, node: &Node, x: f64, width: f64) -> Markup {
        let name = node.row.map_or(node.phase.to_string(), ScopeRow::name);
        let detail = node.growth.map_or(String::new(), |growth| {
            let is_widened = node.weight > growth as f64 * 1.5;
            bytes(growth) + if is_widened { " at once" } else { "" }
        });
        let tooltip = node.row.map_or(format!("{name} {detail}"), |row| {
            let (growth, peak) = (bytes(row.growth_bytes), bytes(row.peak_bytes));
            let (phase, retained) = (row.phase, change(row.retained_bytes));
            format!("{phase} {name}\ngrowth {growth}, retained {retained}, peak {peak}")
        });
        let tile = Tile {
            x,
            width,
            class: node.row.map_or("phase", |_| "non-model"),
            is_marked: node.row.is_some_and(|row| self.tables.is_marked(row)),
            name: &name,
            detail: &detail,
            tooltip: &tooltip,
        };
        tile.draw()
    }
}
