//! Collects the values of one response, and encodes them in the Prometheus text format.

use prometheus_client::encoding::text::encode;
use prometheus_client::encoding::{EncodeMetric, MetricEncoder, NoLabelSet};
use prometheus_client::metrics::MetricType;
use prometheus_client::registry::Registry;

type Labels = Vec<(&'static str, String)>;

/// The values of one counter or gauge. The library's own types would have to be kept current on the hot path.
#[derive(Debug)]
struct Series(MetricType, Vec<(Labels, f64)>);

impl EncodeMetric for Series {
    fn encode(&self, mut encoder: MetricEncoder) -> std::fmt::Result {
        let encode_value = |encoder: &mut MetricEncoder, value: &f64| match self.0 {
            MetricType::Counter => encoder.encode_counter::<NoLabelSet, _, f64>(value, None),
            _ => encoder.encode_gauge(value),
        };
        self.1.iter().try_for_each(|(labels, value)| {
            if labels.is_empty() {
                encode_value(&mut encoder, value)
            } else {
                encode_value(&mut encoder.encode_family(labels)?, value)
            }
        })
    }

    fn metric_type(&self) -> MetricType {
        self.0
    }
}

#[derive(Debug)]
struct Histogram {
    sum: f64,
    buckets: Vec<(f64, u64)>,
}

impl EncodeMetric for Histogram {
    fn encode(&self, mut encoder: MetricEncoder) -> std::fmt::Result {
        let count = self.buckets.iter().map(|(_, count)| count).sum();
        encoder.encode_histogram::<NoLabelSet>(self.sum, count, &self.buckets, None)
    }

    fn metric_type(&self) -> MetricType {
        MetricType::Histogram
    }
}

pub(super) struct Metrics(Registry);

impl Metrics {
    pub fn new() -> Self {
        Self(Registry::with_prefix("sepal"))
    }

    pub fn add_series(
        &mut self,
        kind: MetricType,
        name: &str,
        help: &str,
        values: impl IntoIterator<Item = (Labels, f64)>,
    ) {
        self.0.register(name, help, Series(kind, values.into_iter().collect()));
    }

    pub fn add_gauge(&mut self, name: &str, help: &str, value: impl Into<f64>) {
        self.add_series(MetricType::Gauge, name, help, [(Labels::new(), value.into())]);
    }

    pub fn add_counter(&mut self, name: &str, help: &str, value: f64) {
        self.add_series(MetricType::Counter, name, help, [(Labels::new(), value)]);
    }

    /// Each of `buckets` has its upper bound and the number of values that are in no lower bucket.
    pub fn add_histogram(&mut self, name: &str, help: &str, sum: f64, buckets: Vec<(f64, u64)>) {
        self.0.register(name, help, Histogram { sum, buckets });
    }

    pub fn encode_text(&self) -> Result<String, std::fmt::Error> {
        let mut text = String::new();
        encode(&mut text, &self.0)?;
        Ok(text)
    }
}
