//! The frame of a page, and of a figure in it.

use maud::{DOCTYPE, Markup, PreEscaped, html};

const POLICY: &str = "default-src 'none'; style-src 'unsafe-inline'; img-src data:";
const LOGO: &str = "<svg xmlns='http://www.w3.org/2000/svg' viewBox='0 0 24 24' width='24'>\
    <path d='M2 22v-9l5-3 5-5 4 7 6 2v8z' fill='#f29d38'/><path d='M2 22v-6h20v6z' fill='#2f6fde'/>\
    <path d='M1 4h22' stroke='#d1242f' stroke-width='2'/></svg>";

/// A whole page. Its policy lets it load nothing, but a script may fetch from the page's server.
pub struct Page {
    pub title: String,
    /// A line above the header that stays in sight.
    pub banner: Option<Markup>,
    /// What the header has beside the logo.
    pub header: Markup,
    pub main: Markup,
    pub script: Option<&'static str>,
}

impl Page {
    pub fn into_string(self) -> String {
        let page = html! {
            (DOCTYPE)
            html lang="en" {
                head {
                    meta charset="utf-8";
                    meta http-equiv="Content-Security-Policy" content={
                        (POLICY)
                        @if self.script.is_some() {
                            "; script-src 'unsafe-inline'; connect-src 'self'"
                        }
                    };
                    meta name="viewport" content="width=device-width, initial-scale=1";
                    link rel="icon" href={ "data:image/svg+xml," (LOGO.replace('#', "%23")) };
                    title { (self.title) " · Highwater" }
                    style { (PreEscaped(include_str!("style.css"))) }
                }
                body {
                    @if let Some(banner) = self.banner { (banner) }
                    header { (PreEscaped(LOGO)) " " strong { "Highwater" } " " (self.header) }
                    main { (self.main) }
                    footer.muted {
                        "Model data is parameters, gradients and optimizer state. Non-model data is \
                         everything else that is allocated, and its origin is the part of the run \
                         that allocated it. A scope's growth is its peak minus its start, and what \
                         it retained is its end minus its start."
                    }
                    @if let Some(script) = self.script { script { (PreEscaped(script)) } }
                }
            }
        };
        page.into_string()
    }
}

/// A picture or a table under its title.
pub fn figure(title: &str, hint: &str, content: Markup) -> Markup {
    html! { figure { figcaption { h3 { (title) } " " span { (hint) } } (content) } }
}
