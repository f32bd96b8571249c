//! Lowers the precision of weights or of activations.

use super::Precision;
use super::lives::Lives;
use highwater_status::evidence::Evidence;
use highwater_status::facts::Facts;

pub(super) fn apply(lives: &mut Lives, precision: Precision, evidence: &Evidence, _: &Facts) {
    let is_bf16 = precision == Precision::Bf16;
    for life in &mut lives.lives {
        let tensor = life
            .block
            .and_then(|it| evidence.tensors.get(it.tensor? as usize));
        let is_float32 = tensor.map_or(life.kind.is_some(), |it| it.dtype == "f32");
        if is_float32 && (is_bf16 || life.grows()) {
            life.bytes /= 2.0;
        }
    }
    if is_bf16 {
        lives.value_bytes = 2.0;
    }
}
