//! What the adapter adds to the CPU time of GPT-2's blocks, on tensors so small that the host sets
//! the pace. It trains on a GPU if there is one.

#[path = "../../highwater/benches/adapters/side_by_side.rs"]
mod side_by_side;

use highwater_tch::{self as hw, Scoped};
use side_by_side::Result;
use tch::nn::{self, Module, OptimizerConfig};
use tch::{Device, Kind, Tensor};

const WIDTH: usize = 24;
const BLOCKS: usize = 12;
const BATCH: [i64; 2] = [2, 16];

fn block(path: &nn::Path<'_>, width: i64) -> impl Module + use<> {
    let linear = |name, inputs, outputs| {
        let layer = nn::linear(path / name, inputs * width, outputs * width, <_>::default());
        Scoped::new(name, layer)
    };
    let norm = |name| {
        Scoped::new(
            name,
            nn::layer_norm(path / name, vec![width], <_>::default()),
        )
    };
    let (first, second) = (norm("ln_1"), norm("ln_2"));
    let (parts, mix) = (linear("qkv", 1, 3), linear("proj", 1, 1));
    let (up, down) = (linear("up", 1, 4), linear("down", 4, 1));
    nn::func(move |x| {
        let parts = x.apply(&first).apply(&parts).chunk(3, -1);
        let weights = (parts[0].matmul(&parts[1].transpose(1, 2))).softmax(-1, Kind::Float);
        let x = x + weights.matmul(&parts[2]).apply(&mix);
        &x + x.apply(&second).apply(&up).gelu("tanh").apply(&down)
    })
}

fn train(steps: usize, width: usize) -> Result<()> {
    tch::set_num_threads(1);
    let (weights, width) = (nn::VarStore::new(Device::cuda_if_available()), width as i64);
    let model = (0..BLOCKS).fold(nn::seq(), |model, index| {
        let block = block(&(weights.root() / "h" / index), width);
        model.add(Scoped::new(format!("h.{index}"), block))
    });
    let mut optimizer = nn::AdamW::default().build(&weights, 1e-5)?;
    let input = Tensor::randn([BATCH[0], BATCH[1], width], (Kind::Float, weights.device()));
    hw::track(&weights);
    for _ in 0..steps {
        hw::step(|| {
            let loss = model.forward(&input).square().mean(Kind::Float);
            optimizer.zero_grad();
            hw::backward(&loss).map(|()| hw::optimize(|| optimizer.step()))
        })?;
    }
    Ok(())
}

fn main() -> Result<()> {
    side_by_side::compare(WIDTH, train, |job| hw::run(job))
}
