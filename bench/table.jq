# The results as a Markdown table.

def digits: pow(10; 2 - (log10 | floor)) as $scale | (. * $scale | round) / $scale | tostring;

def rate($unit):
    if . == null then ""
    elif $unit != "op/s" then "\(digits) \($unit)"
    elif . >= 1e6 then "\(. / 1e6 | digits)M/s"
    else "\(. / 1e3 | digits)k/s" end;

def time:
    if . == null then ""
    elif . >= 1e6 then "\(. / 1e6 | digits) ms"
    elif . >= 1e3 then "\(. / 1e3 | digits) µs"
    else "\(digits) ns" end;

def times: if . == null then "" else "\(digits)x" end;

def row: "| " + join(" | ") + " |";

(["Case", "Ferry", "Peer", "Ratio, near", "Ratio, far", "Target", "Ferry's CPU", "Peer's CPU",
  "Best peer"] | row),
"|---|--:|--:|--:|--:|--:|--:|--:|---|",
(.[] | .unit as $unit | [
    "`\(.case)`",
    (.ferry | rate($unit)),
    (.peer | rate($unit)),
    (if .state == "near" then .ratio else null end | times),
    (if .state == "far" then .ratio else .far.ratio end | times),
    (.target | times),
    (.ferry_cpu_ns | time),
    (.peer_cpu_ns | time),
    (.peer_name // .error) + (if .could_not_run then "; could not run: \(.could_not_run)" else "" end)
] | row)
