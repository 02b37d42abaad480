//! The best k of a row of logits, and its log-softmax normalizer, in one pass over memory.
//!
//! The kernel is plain Rust over fixed-size lanes, compiled once for each instruction set and
//! chosen at run time. Each block's maximum is kept, so that selection only revisits the few
//! blocks that can hold one of the best.

use crate::Error;

const LANES: usize = 32;
const BLOCK: usize = 512;

pub trait Logit: Copy + PartialOrd + Into<f64> + Send + Sync {
    const MASKED: Self;

    /// The sum of `exp(logit - max)`, in which NaN counts as masked.
    fn sum_exp<const FMA: bool>(block: &[Self; BLOCK], max: Self) -> f64;
}

impl Logit for f32 {
    const MASKED: Self = Self::NEG_INFINITY;

    #[inline(always)]
    fn sum_exp<const FMA: bool>(block: &[Self; BLOCK], max: Self) -> f64 {
        let mut sums = [0.0; LANES];
        for lanes in block.as_chunks::<LANES>().0 {
            for (sum, logit) in sums.iter_mut().zip(lanes) {
                *sum += exp::<FMA>(logit - max);
            }
        }
        fold_lanes(sums, |a, b| a + b).into()
    }
}

impl Logit for f64 {
    const MASKED: Self = Self::NEG_INFINITY;

    fn sum_exp<const FMA: bool>(block: &[Self; BLOCK], max: Self) -> f64 {
        block.iter().filter(|&&logit| logit > Self::MASKED).map(|logit| (logit - max).exp()).sum()
    }
}

/// `exp(x)` for `x <= 0`, within 2e-7 near 0. Anything below -80, and NaN, gives `exp(-80)`.
#[inline(always)]
fn exp<const FMA: bool>(x: f32) -> f32 {
    use std::f32::consts::{LN_2, LOG2_E};
    // Adding this rounds to an integer, which lands in the low bits.
    const ROUNDER: f32 = 1.5 * (1 << 23) as f32;
    let multiply_add = |a: f32, b: f32, c: f32| if FMA { a.mul_add(b, c) } else { a * b + c };
    let x = larger(-80.0, x);
    let rounded = multiply_add(x, LOG2_E, ROUNDER);
    let rest = multiply_add(rounded - ROUNDER, -LN_2, x);
    let taylor = [1.0 / 120.0, 1.0 / 24.0, 1.0 / 6.0, 0.5, 1.0, 1.0];
    let power = taylor.into_iter().fold(1.0 / 720.0, |sum, term| multiply_add(sum, rest, term));
    f32::from_bits(power.to_bits().wrapping_add(rounded.to_bits() << 23))
}

/// Unlike `max`, this is one instruction. It keeps `known` if `other` is NaN.
#[inline(always)]
fn larger<T: PartialOrd>(known: T, other: T) -> T {
    if other > known { other } else { known }
}

#[inline(always)]
fn fold_lanes<T: Copy>(mut lanes: [T; LANES], join: impl Fn(T, T) -> T) -> T {
    for half in [16, 8, 4, 2, 1] {
        for lane in 0..half {
            lanes[lane] = join(lanes[lane], lanes[lane + half]);
        }
    }
    lanes[0]
}

struct Survey<T> {
    block_maxima: Vec<T>,
    max: T,
    sum_exp: f64,
}

#[inline(always)]
fn survey<T: Logit, const FMA: bool>(logits: &[T], normalized: bool) -> Survey<T> {
    let (blocks, remainder) = logits.as_chunks::<BLOCK>();
    let mut padded = [T::MASKED; BLOCK];
    padded[..remainder.len()].copy_from_slice(remainder);
    let (mut block_maxima, mut max, mut sum_exp) =
        (vec![T::MASKED; blocks.len() + 1], T::MASKED, 0.0);
    for (position, block_max) in block_maxima.iter_mut().enumerate() {
        let block = blocks.get(position).unwrap_or(&padded);
        let mut maxima = [T::MASKED; LANES];
        for lanes in block.as_chunks::<LANES>().0 {
            for (max, &logit) in maxima.iter_mut().zip(lanes) {
                *max = larger(*max, logit);
            }
        }
        *block_max = fold_lanes(maxima, larger);
        if *block_max > max {
            sum_exp *= (max.into() - (*block_max).into()).exp();
            max = *block_max;
        }
        if !normalized && *block_max > T::MASKED {
            sum_exp += T::sum_exp::<FMA>(block, max);
        }
    }
    Survey { block_maxima, max, sum_exp }
}

#[cfg(target_arch = "x86_64")]
#[target_feature(enable = "avx512f,fma")]
fn survey_avx512<T: Logit>(logits: &[T], normalized: bool) -> Survey<T> {
    survey::<T, true>(logits, normalized)
}

#[cfg(target_arch = "x86_64")]
#[target_feature(enable = "avx2,fma")]
fn survey_avx2<T: Logit>(logits: &[T], normalized: bool) -> Survey<T> {
    survey::<T, true>(logits, normalized)
}

/// An instruction set that this processor has.
#[derive(Clone, Copy, Debug)]
pub struct Kernel(Instructions);

#[derive(Clone, Copy, Debug)]
enum Instructions {
    #[cfg(target_arch = "x86_64")]
    Avx512,
    #[cfg(target_arch = "x86_64")]
    Avx2,
    /// SSE2 on x86-64 and NEON on AArch64.
    Baseline,
}

impl Kernel {
    /// The kernels that can run here, best first.
    pub fn available() -> impl Iterator<Item = Self> {
        #[cfg(target_arch = "x86_64")]
        let wide = [
            (Instructions::Avx512, is_x86_feature_detected!("avx512f")),
            (Instructions::Avx2, is_x86_feature_detected!("avx2")),
        ]
        .map(|(set, found)| (found && is_x86_feature_detected!("fma")).then_some(set));
        #[cfg(not(target_arch = "x86_64"))]
        let wide = [None];
        wide.into_iter().flatten().chain([Instructions::Baseline]).map(Self)
    }

    pub fn best() -> Self {
        Self::available().next().unwrap_or(Self(Instructions::Baseline))
    }

    fn survey<T: Logit>(self, logits: &[T], normalized: bool) -> Survey<T> {
        match self.0 {
            // SAFETY: a `Kernel` exists only for features that `available` has detected.
            #[cfg(target_arch = "x86_64")]
            Instructions::Avx512 => unsafe { survey_avx512(logits, normalized) },
            // SAFETY: as above.
            #[cfg(target_arch = "x86_64")]
            Instructions::Avx2 => unsafe { survey_avx2(logits, normalized) },
            Instructions::Baseline => {
                survey::<T, { cfg!(target_arch = "aarch64") }>(logits, normalized)
            }
        }
    }

    /// The best `k` ids with their logprobs, best first, and the row's log-sum-exp.
    pub fn top_logprobs<T: Logit>(
        self,
        logits: &[T],
        k: usize,
        normalized: bool,
    ) -> Result<(Vec<(usize, f64)>, f64), Error> {
        let survey = self.survey(logits, normalized);
        let max: f64 = survey.max.into();
        if max.is_infinite() {
            let fault = if max > 0.0 { "holds +inf" } else { "is fully masked" };
            return Err(Error::Argument(fault.into()));
        }
        let (shift, log_sum) = if normalized { (0.0, 0.0) } else { (max, survey.sum_exp.ln()) };
        let mut best = select(logits, &survey.block_maxima, k);
        best.iter_mut().for_each(|(_, value)| *value = *value - shift - log_sum);
        Ok((best, shift + log_sum))
    }
}

fn select<T: Logit>(logits: &[T], block_maxima: &[T], k: usize) -> Vec<(usize, f64)> {
    if k == 0 {
        return Vec::new();
    }
    // At least k logits reach the k-th largest block maximum.
    let mut maxima: Vec<f64> = block_maxima.iter().map(|&max| max.into()).collect();
    let floor = match k <= maxima.len() {
        true => *maxima.select_nth_unstable_by(k - 1, |a, b| b.total_cmp(a)).1,
        false => f64::NEG_INFINITY,
    };
    let (mut best, mut ties) = (Vec::with_capacity(2 * k), 0);
    for (position, (block, &max)) in logits.chunks(BLOCK).zip(block_maxima).enumerate() {
        if max.into() < floor || (max.into() == floor && ties == k) {
            continue;
        }
        for (offset, &logit) in block.iter().enumerate() {
            // Adding zero turns -0.0 into 0.0, which it ties with.
            let logit = larger(T::MASKED, logit).into();
            if logit >= floor && (logit > floor || ties < k) {
                ties += usize::from(logit == floor);
                best.push((position * BLOCK + offset, logit + 0.0));
            }
        }
    }
    let better = |a: &(usize, f64), b: &(usize, f64)| b.1.total_cmp(&a.1).then(a.0.cmp(&b.0));
    if best.len() > k {
        best.select_nth_unstable_by(k, better);
        best.truncate(k);
    }
    best.sort_unstable_by(better);
    best
}
