//! Every kernel that this processor can run, against a plain log-softmax.

use fastrand::Rng;
use tokenwire_core::tokens::logprobs::Kernel;

#[test]
fn every_kernel_equals_a_plain_log_softmax() {
    for seed in 0..200 {
        let mut rng = Rng::with_seed(seed);
        let spread = rng.choice([0.5, 10.0, 300.0]).unwrap();
        let logits: Vec<f32> =
            (0..rng.usize(1..3000)).map(|_| (rng.f32() - 0.5) * spread).collect();
        let log_norm = logits.iter().map(|&logit| f64::from(logit).exp()).sum::<f64>().ln();
        let mut ranked: Vec<_> = (0..logits.len()).collect();
        ranked.sort_by(|&a, &b| logits[b].total_cmp(&logits[a]));
        ranked.truncate(rng.usize(..30));
        for kernel in Kernel::available() {
            let (best, found) = kernel.top_logprobs(&logits, ranked.len(), false).unwrap();
            assert!((found - log_norm).abs() < 1e-6, "{kernel:?}, seed {seed}");
            assert!(best.iter().map(|(id, _)| id).eq(&ranked), "{kernel:?}, seed {seed}");
        }
    }
}
