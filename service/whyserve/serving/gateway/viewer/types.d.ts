// The parts of the gateway's answers that the page reads (docs/api.md describes them), and the page's own types.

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
  version: string;
  description: string;
  labels: string[];
  task: string;
  input: {
    size: number | number[];
    range: number[];
    neighbours: number;
    sequences: string[];
    steps: { _target_: string }[];
  };
  offers: { methods: string[]; fusion: string[]; include: string[] };
  standard: { methods: string[]; main: string };
};

/** A classifier has probabilities, and a regression model has values. */
type Scored = { probabilities?: Record<string, number>; values?: Record<string, number> };

type Prediction = Scored & {
  label: string;
  intervals?: Record<string, number[]>;
  latent: number[];
  latent_names: (string | null)[];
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

type Frame = Scored & { index: number; label: string; findings?: string[]; warnings: Warning[] };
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
  sequences?: { contributions: Record<string, number> };
  attributions: Attribution[];
  main?: number;
  random_scores?: Scores;
  traversals?: Traversal[];
};

type Step = { stage: string; done: number; total: number };
type Part = { progress?: Step; partial?: Result; attribution?: Attribution };

// These four are those of previews.py.
type Levels = { low: number; high: number; curve: number[] | null };
type Picture = Levels & {
  values: ArrayLike<number>;
  shape: number[];
  type: "uint8" | "int16" | "uint16" | "float32";
  aspect: number;
  is_inverted: boolean;
  is_measured: boolean;
};
type View = { across: number; axes: number[]; flips: boolean[]; name: string; letters: string };
type Space = { shape: number[]; extent: number[]; views: View[]; frame_numbers: number[] };
type Preview = { frames: Picture[][]; space: Space | null };

/** Values on a grid of [H, W] or [D, H, W]. */
type Field = { values: Float32Array; shape: number[] };

/** What one stage shows: a frame, or a plane through a volume. */
type Slice = {
  picture: Picture;
  /** Whether the result's maps are of this slice. */
  isExplained: boolean;
  /** From the model's grid to the part of the picture that `crop` gives, as left, top, right and bottom shares. */
  place: (field: Field) => Field;
  crop: number[];
  plane?: Plane;
};

type Plane = {
  title: string;
  /** The patient's sides at the top, and at the left. */
  letters: string;
  /** Where the other planes cross it, as shares of its width and height. */
  crossing: number[];
  at: number;
  count: number;
  /** 1 where the model saw the volume, and 0 elsewhere. */
  seen: Field;
  moveTo: (at: number) => void;
  pick: (x: number, y: number) => void;
};
