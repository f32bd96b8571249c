//! The paths of modules, such as `model.layers.3.self_attn`.
//!
//! A number belongs to the name before it, since a list of layers is no module of its own. So the
//! levels of that path are `model`, `model.layers.3` and `model.layers.3.self_attn`.

/// The module that holds the weight of this name.
pub(crate) fn module_of(weight: &str) -> &str {
    weight.rsplit_once('.').map_or(weight, |(module, _)| module)
}

/// The paths of the modules that enclose `path`, from the outermost, and then `path` itself.
pub(super) fn levels(path: &str) -> impl Iterator<Item = &str> {
    let is_number = |part: &str| part.bytes().all(|byte| byte.is_ascii_digit());
    let mut parts = path.split('.').filter(|_| !path.is_empty()).peekable();
    let mut end = 0;
    std::iter::from_fn(move || {
        let part = parts.next()?;
        let index = parts.next_if(|next| !is_number(part) && is_number(next));
        end += part.len() + 1 + index.map_or(0, |index| index.len() + 1);
        Some(&path[..end - 1])
    })
}

/// The module that encloses `path`. The whole model has the empty path.
pub(super) fn parent(path: &str) -> &str {
    let outer = levels(path).take_while(|level| level.len() < path.len());
    outer.last().unwrap_or_default()
}

/// The innermost module that is, or encloses, both `a` and `b`.
pub(super) fn common<'a>(a: &'a str, b: &str) -> &'a str {
    let shared = levels(a).zip(levels(b)).take_while(|(a, b)| a == b);
    shared.last().map_or("", |(level, _)| level)
}

/// What follows `outer` in `path`, if that is `outer` or lies inside it.
pub(super) fn inside<'a>(outer: &str, path: &'a str) -> Option<&'a str> {
    match path.strip_prefix(outer)? {
        rest if outer.is_empty() || rest.is_empty() => Some(rest),
        rest => rest.strip_prefix('.'),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_number_is_one_level_with_the_name_before_it() {
        let found: Vec<_> = levels("features.1.0.block.2").collect();
        assert_eq!(
            found,
            ["features.1", "features.1.0", "features.1.0.block.2"]
        );
        assert_eq!(levels("").count(), 0);
        assert_eq!(parent("model.layers.3"), "model");
        assert_eq!(common("model.layers.1.mlp", "model.layers.10.mlp"), "model");
        assert_eq!(inside("layers.1", "layers.10.mlp"), None);
        assert_eq!(inside("layers.1", "layers.1.mlp"), Some("mlp"));
    }
}
