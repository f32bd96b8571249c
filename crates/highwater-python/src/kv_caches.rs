//! Names the tensors in the `Cache` objects of transformers. This runs for each layer of each token.

use crate::objects::{as_tensor, field, fields_of};
use foldhash::HashMap;
use highwater_libtorch::{mark_named, unmark};
use pyo3::intern;
use pyo3::prelude::*;
use pyo3::types::{PyDict, PyInt, PyList, PyTuple, PyWeakrefReference};
use std::sync::Mutex;

const NAME: &str = "KV cache";
/// The growth of named memory is no leak, but a pile of old requests' caches is one. So only the
/// caches that were used last keep the name: enough for two models with an encoder each.
const NAMED_CACHES: usize = 4;

/// The last used is at the end. Only a finalizer that runs in between can find the lock taken.
static NAMED: Mutex<Vec<NamedCache>> = Mutex::new(Vec::new());

/// The listeners take whatever arguments the library's method has taken, and never raise.
type Argument<'a, 'py> = Option<&'a Bound<'py, PyAny>>;

/// The tensors that have been named for one cache. They may outlive it.
struct NamedCache {
    cache: Py<PyWeakrefReference>,
    /// By the layer's `id`.
    tensors: HashMap<usize, Vec<Py<PyWeakrefReference>>>,
}

impl NamedCache {
    /// A tensor that needs a gradient is left out: in training, keys and values are activations.
    fn name(&mut self, layer: &Bound<'_, PyAny>) {
        let named = self.tensors.entry(layer.as_ptr().addr()).or_default();
        named.clear();
        for value in fields_of(layer).iter().flat_map(PyDictMethods::values) {
            if let Some(tensor) = as_tensor(&value).filter(|it| !it.requires_grad()) {
                named.extend(PyWeakrefReference::new(&value).map(Bound::unbind));
                mark_named(tensor, NAME);
            }
        }
    }

    fn take_name_back(self, py: Python<'_>) {
        let references = self.tensors.values().flatten();
        for tensor in references.filter_map(|it| it.bind(py).upgrade()) {
            as_tensor(&tensor).map(unmark);
        }
    }
}

/// Names the layer with this index. Without one, or in a cache that has no name, it names all.
fn name_layers(cache: &Bound<'_, PyAny>, index: Option<usize>) -> Option<()> {
    let py = cache.py();
    let mut all = NAMED.try_lock().ok().filter(|_| highwater::is_active())?;
    let layers = field(cache, intern!(py, "layers"))?;
    let layers = layers.cast_exact::<PyList>().ok()?;
    let is_it = |named: &NamedCache| {
        named
            .cache
            .bind(py)
            .upgrade()
            .is_some_and(|it| it.is(cache))
    };
    let place = all.iter().rposition(is_it);
    match place {
        Some(place) => all[place..].rotate_left(1),
        None => all.push(NamedCache {
            cache: PyWeakrefReference::new(cache).ok()?.unbind(),
            tensors: HashMap::default(),
        }),
    }
    if all.len() > NAMED_CACHES {
        all.remove(0).take_name_back(py);
    }
    let named = all.last_mut()?;
    match place.and(index) {
        Some(index) => named.name(&layers.get_item(index).ok()?),
        None => layers.iter().for_each(|layer| named.name(&layer)),
    }
    Some(())
}

#[pyfunction]
#[pyo3(signature = (cache = None, _keys = None, _values = None, layer_idx = None, *_rest, **_options))]
pub fn name_updated_layer(
    cache: Argument<'_, '_>,
    _keys: Argument<'_, '_>,
    _values: Argument<'_, '_>,
    layer_idx: Argument<'_, '_>,
    _rest: &Bound<'_, PyTuple>,
    _options: Option<&Bound<'_, PyDict>>,
) {
    let index = layer_idx.and_then(|it| it.cast_exact::<PyInt>().ok()?.extract().ok());
    if let Some(cache) = cache.filter(|_| index.is_some()) {
        name_layers(cache, index);
    }
}

#[pyfunction]
#[pyo3(signature = (cache = None, *_rest, **_options))]
pub fn name_all_layers(
    cache: Argument<'_, '_>,
    _rest: &Bound<'_, PyTuple>,
    _options: Option<&Bound<'_, PyDict>>,
) {
    cache.and_then(|cache| name_layers(cache, None));
}
