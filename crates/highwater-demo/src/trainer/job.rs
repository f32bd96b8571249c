//! What a training loop needs beside its model: data, a schedule and evaluation.

use crate::fault::{Fault, Kind};
use crate::interrupt::Interrupt;
use crate::options::{Model, Options};
use crate::progress::{Progress, say};
use candle_core::{Device, IndexOp, Result, Tensor};
use candle_nn::{ParamsAdamW, VarBuilder};
use fastrand::Rng;
use highwater_demo::{Batch, Config, Gpt, Text};
use std::time::{Duration, Instant};

const STEPS_BETWEEN_EVALUATIONS: u64 = 100;
const PROMPT: &[u8] = b"The ";
const SAMPLE_BYTES: usize = 56;
const TEMPERATURE: f32 = 0.6;

pub struct Job {
    pub config: Config,
    pub device: Device,
    pub seed: u64,
    pub batch: usize,
    context: usize,
    is_checkpointed: bool,
    learning_rate: f64,
    text: Text,
    end: End,
    pub interrupt: Interrupt,
    fault: Option<Fault>,
    progress: Progress,
    /// Finished steps, and the loss of the last.
    steps: u64,
    loss: f32,
}

enum End {
    After(u64),
    At(Instant),
}

impl Job {
    pub fn new(options: &Options) -> anyhow::Result<Self> {
        // The alert for a leak watches for fifty minutes before it fires.
        let minutes = if options.fault == Some(Kind::Leak) {
            60
        } else {
            10
        };
        let deadline = End::At(Instant::now() + Duration::from_mins(minutes));
        let job = Self {
            config: options.config(),
            text: options.text()?,
            device: options.device()?,
            seed: options.seed,
            batch: options.batch.into(),
            context: options.context(),
            is_checkpointed: options.checkpoint,
            learning_rate: match options.model {
                Model::Tiny => 2e-3,
                Model::Gpt2 => 2e-4,
            },
            end: options.steps.map_or(deadline, End::After),
            interrupt: Interrupt::default(),
            fault: options.fault.map(Fault::new),
            progress: Progress::new(),
            steps: 0,
            loss: f32::NAN,
        };
        say!(
            "model      {} parameters, batch {}x{}, on the {}",
            job.config.parameters(),
            job.batch,
            job.context,
            if job.device.is_cpu() { "CPU" } else { "GPU" },
        );
        Ok(job)
    }

    pub fn model(&self, vb: VarBuilder) -> Result<Gpt> {
        Ok(Gpt::new(&self.config, vb)?.with_checkpointing(self.is_checkpointed))
    }

    pub fn adamw(&self) -> ParamsAdamW {
        ParamsAdamW {
            lr: self.learning_rate,
            beta2: 0.99,
            ..ParamsAdamW::default()
        }
    }

    /// There is always a first step, and so always a final loss.
    pub fn goes_on(&self) -> bool {
        let is_over = match self.end {
            End::After(steps) => self.steps >= steps,
            End::At(deadline) => Instant::now() >= deadline,
        };
        self.steps == 0 || !(is_over || self.interrupt.has_come())
    }

    pub fn next_batch(&mut self) -> Result<Batch> {
        self.text.batch(self.batch, self.context, &self.device)
    }

    pub fn held_out(&self, size: usize) -> Result<Batch> {
        self.text.held_out(size, self.context, &self.device)
    }

    pub fn inject_fault(&mut self) -> Result<()> {
        match &mut self.fault {
            Some(fault) => fault.inject(self.steps, &self.device, &self.interrupt),
            None => Ok(()),
        }
    }

    pub fn finish_step(&mut self, loss: f32) {
        self.steps += 1;
        self.loss = loss;
        self.progress.show(self.steps, loss);
    }

    pub fn loss(&self) -> f32 {
        self.loss
    }

    pub fn is_due_for_evaluation(&self) -> bool {
        self.steps.is_multiple_of(STEPS_BETWEEN_EVALUATIONS)
    }

    /// Prints the loss on text that the model hasn't seen, and a line of its own writing.
    pub fn evaluate(&self, model: &Gpt) -> Result<()> {
        let batch = self.held_out(self.batch)?;
        let loss: f32 = model.loss(&batch.inputs, &batch.targets)?.to_scalar()?;
        let mut sample = PROMPT.to_vec();
        let mut random = Rng::with_seed(self.steps);
        while sample.len() < SAMPLE_BYTES {
            sample.push(self.draw_after(&sample, model, &mut random)?);
        }
        let sample = String::from_utf8_lossy(&sample);
        say!("held out     loss {loss:.4}  {sample:?}");
        Ok(())
    }

    fn draw_after(&self, text: &[u8], model: &Gpt, random: &mut Rng) -> Result<u8> {
        let window = &text[text.len().saturating_sub(self.context)..];
        let inputs = Tensor::from_iter(window.iter().copied().map(u32::from), &self.device)?;
        let logits = model.forward(&inputs.unsqueeze(0)?)?;
        let logits = logits.i((0, window.len() - 1, ..256))?;
        // The highest logit after Gumbel noise is a draw from their softmax.
        let noise = (0..256).map(|_| -TEMPERATURE * (-random.f32().ln()).ln());
        let drawn = (logits + Tensor::from_iter(noise, &self.device)?)?.argmax(0)?;
        Ok(drawn.to_scalar::<u32>()? as u8)
    }
}
