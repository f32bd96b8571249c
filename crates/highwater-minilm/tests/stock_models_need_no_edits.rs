//! Unchanged models of candle-transformers get rows by their weights' names. These tests live here
//! so that no other crate has to compile candle-transformers.

use candle_core::{DType, Device, Module, Result, Tensor};
use candle_nn::{Optimizer, SGD, VarBuilder, VarMap};
use candle_transformers::models::{bert, efficientnet, llama, llama2_c};
use highwater::probe::CountingAllocator;
use highwater::status::{DeviceStatus, FindingKind, ScopeRow};
use highwater::{DeviceId, Kind, Phase, Tracker};
use highwater_candle as hw;
use std::sync::{LazyLock, Mutex, PoisonError};

#[global_allocator]
static ALLOCATOR: CountingAllocator = CountingAllocator::new();

const CPU: &Device = &Device::Cpu;
const TOKENS: usize = 32;

/// The allocator counts the whole process, so the tests take turns.
fn tracked(test: impl FnOnce(&Tracker) -> Result<()>) {
    static TURN: LazyLock<Mutex<()>> = LazyLock::new(|| {
        hw::hook_spans().unwrap();
        Mutex::new(())
    });
    let _turn = TURN.lock().unwrap_or_else(PoisonError::into_inner);
    let builder = Tracker::builder().device(DeviceId::Cpu).publish(false);
    let tracker = builder.scope_rows(5000).build();
    let _attached = tracker.attach();
    test(&tracker).unwrap();
}

fn host(tracker: &Tracker) -> DeviceStatus {
    tracker.status().devices.remove(0)
}

fn paths(host: &DeviceStatus, phase: Phase) -> Vec<&str> {
    let rows = host.scopes.iter().filter(|row| row.phase == phase);
    let mut paths: Vec<_> = rows.map(|row| row.scope.as_str()).collect();
    paths.sort_unstable();
    paths
}

fn row<'a>(host: &'a DeviceStatus, path: &str, phase: Phase) -> &'a ScopeRow {
    let row = host.scope(path, phase);
    row.unwrap_or_else(|| panic!("no {phase} row {path} in {:#?}", paths(host, phase)))
}

fn variables(varmap: &VarMap) -> VarBuilder<'static> {
    VarBuilder::from_varmap(varmap, DType::F32, CPU)
}

fn tokens() -> Result<Tensor> {
    Tensor::zeros((1, TOKENS), DType::U32, CPU)
}

fn small_bert(vb: VarBuilder) -> Result<bert::BertModel> {
    let config = bert::Config {
        vocab_size: 16,
        hidden_size: 64,
        num_hidden_layers: 11,
        num_attention_heads: 2,
        intermediate_size: 256,
        max_position_embeddings: TOKENS,
        ..bert::Config::default()
    };
    bert::BertModel::load(vb, &config)
}

#[test]
fn a_frozen_berts_spans_go_by_its_weights_names() {
    tracked(|tracker| {
        let model = small_bert(hw::track_builder(VarBuilder::zeros(DType::F32, CPU)))?;
        let step = || highwater::step(|| model.forward(&tokens()?, &tokens()?, None));
        // Most jobs that run out do so in the first step, so that has the real names already.
        for _ in 0..2 {
            step()?;
            let host = host(tracker);
            for layer in [0, 10] {
                for part in [
                    "",
                    ".attention.self",
                    ".attention.self.key",
                    ".output.LayerNorm",
                ] {
                    row(
                        &host,
                        &format!("bert.encoder.layer.{layer}{part}"),
                        Phase::Forward,
                    );
                }
            }
            row(&host, "bert.embeddings.LayerNorm", Phase::Forward);
        }
        let host = host(tracker);
        row(
            &host,
            "bert.encoder.layer.3.attention.self.softmax",
            Phase::Forward,
        );
        for (path, width) in [
            ("bert.encoder.layer.3.intermediate", 256),
            ("bert.encoder.layer.3", 64),
        ] {
            // Beside a tensor's values the host holds its header.
            let values = 4 * TOKENS as i64 * width;
            let retained = row(&host, path, Phase::Forward).retained;
            assert!(
                (values..values + 1024).contains(&retained),
                "{path}: {retained}"
            );
        }
        let paths = paths(&host, Phase::Forward);
        assert!(
            !paths.iter().any(|path| path.contains("linear")),
            "{paths:?}"
        );
        Ok(())
    });
}

/// candle's fused `LayerNorm` has no backward pass, so stock bert's graph ends at the last one.
#[test]
fn a_trained_bert_is_hooked_as_far_as_its_graph_goes() {
    tracked(|tracker| {
        let varmap = VarMap::new();
        let config = bert::Config {
            vocab_size: 16,
            hidden_size: 64,
            num_hidden_layers: 2,
            num_attention_heads: 2,
            intermediate_size: 256,
            ..bert::Config::default()
        };
        let model = bert::BertForMaskedLM::load(variables(&varmap), &config)?;
        hw::track(&varmap);
        let mut optimizer = hw::Counted::<SGD>::new(varmap.all_vars(), 0.1)?;
        for _ in 0..2 {
            hw::step(|| {
                let logits = model.forward(&tokens()?, &tokens()?, None)?;
                optimizer.backward_step(&logits.sqr()?.mean_all()?)
            })?;
        }
        let host = host(tracker);
        row(
            &host,
            "bert.encoder.layer.1.attention.self.query",
            Phase::Forward,
        );
        assert_eq!(paths(&host, Phase::Backward), ["cls.predictions.decoder"]);
        assert!(tracker.status().problems["backward_unreached"] > 0);
        Ok(())
    });
}

#[test]
fn llamas_spans_are_named_though_some_are_made_before_their_weights() {
    tracked(|tracker| {
        let config = llama::Config {
            hidden_size: 32,
            intermediate_size: 64,
            vocab_size: 16,
            num_hidden_layers: 2,
            num_attention_heads: 2,
            num_key_value_heads: 2,
            max_position_embeddings: TOKENS,
            ..llama::Config::config_7b_v2(false)
        };
        let vb = hw::track_builder(VarBuilder::zeros(DType::F32, CPU));
        let model = llama::Llama::load(vb, &config)?;
        let mut cache = llama::Cache::new(false, DType::F32, &config, CPU)?;
        for _ in 0..2 {
            hw::evaluate(|| model.forward(&tokens()?, 0, &mut cache))?;
        }
        let host = host(tracker);
        for part in [
            "",
            ".input_layernorm",
            ".self_attn",
            ".self_attn.q_proj",
            ".self_attn.attn-rot",
            ".mlp",
        ] {
            row(&host, &format!("model.layers.1{part}"), Phase::Eval);
        }
        row(&host, "model.norm", Phase::Eval);
        row(&host, "lm_head", Phase::Eval);
        Ok(())
    });
}

#[test]
fn spans_whose_names_say_nothing_learn_their_paths_from_the_graph() {
    tracked(|tracker| {
        let varmap = VarMap::new();
        let block = |index| {
            let span = tracing::trace_span!(target: "candle_transformers::models::new", "part");
            let vb = variables(&varmap).pp("stages").pp(index);
            let up = candle_nn::linear(64, 256, vb.pp("up"))?;
            Result::Ok((span, up, candle_nn::linear(256, 64, vb.pp("down"))?))
        };
        let blocks = (0..3).map(block).collect::<Result<Vec<_>>>()?;
        hw::track(&varmap);
        for _ in 0..2 {
            hw::step(|| {
                let mut x = Tensor::ones((TOKENS, 64), DType::F32, CPU)?;
                for (span, up, down) in &blocks {
                    x = span.in_scope(|| x.apply(up)?.relu()?.apply(down))?;
                }
                hw::backward_and_free(x.sum_all()?)
            })?;
        }
        let host = host(tracker);
        for phase in [Phase::Forward, Phase::Backward] {
            assert_eq!(paths(&host, phase), ["stages.0", "stages.1", "stages.2"]);
            let row = row(&host, "stages.1", phase);
            assert!(row.growth > 4 * TOKENS as u64 * 256 && !row.estimate);
        }
        assert_eq!(tracker.status().problems.values().sum::<u64>(), 0);
        Ok(())
    });
}

#[test]
fn a_model_without_spans_gets_rows_from_its_graph() {
    tracked(|tracker| {
        let varmap = VarMap::new();
        let stages = efficientnet::MBConvConfig::b0()[..1].to_vec();
        let model = efficientnet::EfficientNet::new(variables(&varmap), stages, 10)?;
        hw::track(&varmap);
        let images = Tensor::rand(0f32, 1., (2, 3, 64, 64), CPU)?;
        let loss = || model.forward(&images)?.sqr()?.mean_all();
        let candles = loss()?.backward()?;
        let (gradients, kept) = hw::step(|| {
            let before = host(tracker).allocated.unwrap();
            let loss = loss()?;
            let kept = host(tracker).allocated.unwrap() - before;
            Result::Ok((hw::backward_and_free(loss)?, kept))
        })?;
        for weight in varmap.all_vars() {
            let values =
                |gradient: &Tensor| gradient.flatten_all().unwrap().to_vec1::<f32>().unwrap();
            assert_eq!(
                gradients.get(&weight).map(values),
                candles.get(&weight).map(values)
            );
        }

        let host = host(tracker);
        for path in [
            "features.0",
            "features.1.0",
            "features.1.0.block.1.fc1",
            "classifier.1",
        ] {
            assert!(row(&host, path, Phase::Forward).estimate);
            let backward = row(&host, path, Phase::Backward);
            assert!(backward.growth > 0 && !backward.estimate, "{path}");
        }
        // The first convolution keeps its output: 2 images of 32 channels, at half the size.
        assert_eq!(
            row(&host, "features.0.0", Phase::Forward).retained,
            4 * 2 * 32 * 32 * 32
        );
        // The layers have most of what the allocator saw. The activation functions between the
        // outermost layers have the rest, as memory in no scope.
        let is_outermost = |row: &&ScopeRow| row.phase == Phase::Forward && row.depth == 0;
        let in_layers: i64 = host
            .scopes
            .iter()
            .filter(is_outermost)
            .map(|row| row.retained)
            .sum();
        let unscoped = host
            .unscoped
            .iter()
            .find(|row| row.phase == Phase::Forward)
            .unwrap();
        assert!(in_layers as u64 > kept * 2 / 3, "{in_layers} of {kept}");
        assert!((in_layers + unscoped.retained).abs_diff(kept as i64) < kept / 100);
        assert_eq!(tracker.status().problems.values().sum::<u64>(), 0);
        Ok(())
    });
}

#[test]
fn one_scope_around_a_model_without_spans_gets_the_layers_inside_it() {
    tracked(|tracker| {
        let varmap = VarMap::new();
        let stages = efficientnet::MBConvConfig::b0()[..1].to_vec();
        let model = efficientnet::EfficientNet::new(variables(&varmap).pp("net"), stages, 10)?;
        let model = hw::Scoped::new("net", model);
        hw::track(&varmap);
        let images = Tensor::rand(0f32, 1., (2, 3, 64, 64), CPU)?;
        // The matrix library keeps buffers from its first use on.
        for _ in 0..2 {
            hw::step(|| hw::backward_and_free(model.forward(&images)?.sum_all()?))?;
        }
        let host = host(tracker);
        let growth = |path| row(&host, path, Phase::Backward).growth;
        assert!(growth("net") >= growth("net.features.1.0"));
        let whole = row(&host, "net", Phase::Forward);
        assert!(!whole.estimate && whole.own_retained.unwrap() < whole.retained / 3);
        assert_eq!(tracker.status().problems.values().sum::<u64>(), 0);
        Ok(())
    });
}

#[test]
fn llama2_c_is_told_that_it_does_not_learn() {
    tracked(|tracker| {
        let (varmap, config) = (VarMap::new(), llama2_c::Config::tiny_260k());
        let config = llama2_c::Config {
            n_layers: 2,
            vocab_size: 64,
            ..config
        };
        let mut cache = llama2_c::Cache::new(false, &config, variables(&varmap).pp("rot"))?;
        let model = llama2_c::Llama::load(variables(&varmap), config)?;
        hw::track(&varmap);
        let mut optimizer = hw::Counted::<SGD>::new(varmap.all_vars(), 0.1)?;
        for _ in 0..4 {
            hw::step(|| {
                let logits = hw::scope("model", || model.forward(&tokens()?, 0, &mut cache))?;
                optimizer.backward_step(&logits.sqr()?.mean_all()?)
            })?;
        }
        let host = host(tracker);
        let is_it = |finding: &&highwater::status::Finding| finding.kind == FindingKind::NoGradient;
        let finding = host.findings.iter().find(is_it).unwrap();
        // Only the head learns.
        assert_eq!(finding.bytes, host.model[Kind::Parameters] - 4 * 64 * 64);
        assert!(
            finding.text.contains("22 of") && finding.text.contains("model."),
            "{finding:?}"
        );
        assert!(finding.cure.contains("rope"));
        Ok(())
    });
}
