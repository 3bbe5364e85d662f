// The parts of the gateway's answers that the page reads. docs/http.md describes them.

type Encoded = { data: string; shape: number[] };
type Warning = { code: string; message: string };
type Scores = { insertion: number; deletion: number; irof: number };
type Options = Record<string, string | number>;

type Geometry = {
  original: { width: number; height: number };
  orientation: number;
  model_to_original: number[][];
  crop?: number[];
};

type Model = {
  name: string;
  description: string;
  labels: string[];
  task: string;
  input: { size: number | number[]; range: number[]; neighbours: number; sequences: string[] };
  offers: { methods: string[]; fusion: string[]; include: string[] };
  standard: { methods: string[] };
};

type Prediction = {
  label: string;
  probabilities: Record<string, number>;
  logits: number[];
  latent: number[];
  latent_names: (string | null)[];
  prediction_set?: string[];
  findings?: string[];
  thresholds?: Record<string, number>;
};

type Attribution = {
  path: string;
  method: string;
  latent: number | null;
  values: Encoded;
  parameters: { absolute?: boolean };
  base_values: number[] | null;
  scores: Scores | null;
  weights: Record<string, number> | null;
};

type Concept = {
  index: number;
  name: string | null;
  model_labelled: boolean;
  contribution: number;
  values: Encoded;
  examples?: Encoded;
};

type Frame = {
  index: number;
  label: string;
  probabilities: Record<string, number>;
  findings?: string[];
  warnings: Warning[];
};
type Traversal = { latent: number; collapsed: boolean; values: number[]; images: Encoded; probabilities: Encoded };

type Result = {
  model: { name: string; version: string };
  prediction: Prediction;
  verdict: { status: "sure" | "unsure" | "unreliable"; headline: string; detail: string };
  warnings: Warning[];
  geometry: Geometry;
  frame_count?: number;
  frame?: number;
  frames?: Frame[];
  target: string;
  concepts?: { base_value: number; others: number; remainder: number; items: Concept[] };
  attributions: Attribution[];
  random_scores?: Scores;
  traversals?: Traversal[];
};

type Step = { stage: string; done: number; total: number };
type Part = { progress?: Step; partial?: Result; attribution?: Attribution };
