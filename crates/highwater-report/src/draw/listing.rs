//! A table with many columns. On a phone each row becomes a short paragraph, so nothing is hidden.

use maud::{Markup, html};

/// A column's heading, and the class of its cells.
pub type Column = (&'static str, &'static str);

/// Each row has its element's id, if it needs one, and a cell for each column.
pub fn table<const N: usize>(
    columns: [Column; N],
    rows: impl IntoIterator<Item = (Option<String>, [Markup; N])>,
) -> Markup {
    html! {
        div.scrolls { table {
            thead { tr { @for (heading, class) in columns { th class=(class) { (heading) } } } }
            tbody {
                @for (id, cells) in rows {
                    tr id=[id] {
                        @for ((heading, class), cell) in columns.iter().zip(cells) {
                            td class=(class) data-label=(heading) { (cell) }
                        }
                    }
                }
            }
        } }
    }
}
