// Field numbers are those of onnx.proto.
#include "formats/onnx/read.hpp"

#include <algorithm>
#include <deque>

#include "base/fail.hpp"
#include "formats/onnx/quantized.hpp"
#include "io/bytes.hpp"
#include "tree/expansion_check.hpp"

namespace statedict::detail {
namespace onnx {
namespace {

// A graph, or a function's body.
struct Graph {
  ByteRange message;
  std::uint64_t depth = 0;
  bool is_function = false;
};

class ModelReader {
 public:
  ModelReader(const Candidate& file, OpenContext& context)
      : context_(context),
        tree_(context.tree),
        file_(file.source, tree_.limits),
        tensors_(file_, file.place.folder, context) {}

  // Whether the file has a graph.
  bool read_model() {
    enum : std::uint32_t {
      kProducer = 2,
      kVersion = 3,
      kGraph = 7,
      kMetadata = 14,
      kTraining = 20,
      kFunction = 25
    };
    bool has_graph = false;
    file_.for_each_field({0, file_.source()->size()}, [&](const ProtoField& field) {
      if (!field.has_length) return;
      has_graph = has_graph || field.number == kGraph;
      if (field.number == kGraph) pending_.push_front({field.content});
      if (field.number == kFunction) pending_.push_back({field.content, 1, true});
      if (field.number == kTraining) read_training(field.content);
      if (field.number == kMetadata) metadata_.push_back(file_.key_and_value(field));
      if (field.number == kProducer) metadata_.emplace_back("producer_name", file_.text(field));
      if (field.number == kVersion) metadata_.emplace_back("producer_version", file_.text(field));
    });
    return has_graph;
  }

  const Value* read_graphs() {
    // Outer graphs come first, so that they keep their names where inner ones repeat them.
    for (; !pending_.empty(); pending_.pop_front()) read_graph(pending_.front());
    tree_.described_codes = describe_codes(values_, coded_nodes_);
    if (context_.options.recover_names) recover_names(values_, nodes_, tree_);
    Dict dict;
    std::map<std::string_view, std::size_t> uses;
    for (const auto& [name, value] : values_) {
      const std::size_t use = ++uses[name];
      dict.items.emplace_back(tree_.add(use == 1 ? name : fmt::format("{}#{}", name, use)), value);
    }
    std::ranges::copy_if(metadata_, std::back_inserter(tree_.metadata),
                         [](const auto& pair) { return !pair.second.empty(); });
    tree_.drop_repeated_metadata();
    return tree_.add(std::move(dict));
  }

  [[nodiscard]] const ExternalData& external() const { return tensors_.external(); }

 private:
  // Its first two fields are graphs.
  void read_training(ByteRange message) {
    file_.for_each_field(message, [&](const ProtoField& field) {
      if (field.has_length && field.number <= 2) pending_.push_back({field.content, 1});
    });
  }

  void read_graph(const Graph& graph) {
    enum : std::uint32_t {
      kNode = 1,
      kInitializer = 5,
      kFunctionNode = 7,
      kSparseInitializer = 15
    };
    if (graph.depth > tree_.limits.depth)
      fail_limit("the nesting depth", "depth", tree_.limits.depth);
    if (!graph.is_function) {
      file_.for_each_field(graph.message, [&](const ProtoField& field) {
        if (field.number == kInitializer) add(tensors_.dense(field.content));
        if (field.number == kSparseInitializer) add(tensors_.sparse(field.content));
      });
    }
    file_.for_each_field(graph.message, [&](const ProtoField& field) {
      if (field.number == (graph.is_function ? kFunctionNode : kNode))
        read_node(field.content, graph.depth);
    });
  }

  void read_node(ByteRange message, std::uint64_t depth) {
    enum : std::uint32_t {
      kInput = 1,
      kOutput = 2,
      kName = 3,
      kOperation = 4,
      kAttribute = 5,
      kMetadata = 9
    };
    const bool wants_all = context_.options.recover_names;
    Node node;
    constexpr std::size_t kMostInputs = 16;
    std::vector<ProtoField> inputs;
    std::vector<ByteRange> attributes;
    file_.for_each_field(message, [&](const ProtoField& field) {
      if (field.number == kOutput && node.output.empty()) node.output = file_.text(field);
      if (field.number == kOperation) node.operation = file_.text(field);
      if (field.number == kAttribute && field.content.size > 0) attributes.push_back(field.content);
      if (field.number == kInput && inputs.size() < kMostInputs) inputs.push_back(field);
      if (wants_all && field.number == kName) node.name = file_.text(field);
      if (wants_all && field.number == kMetadata && tells_names(node.operation)) {
        auto [key, value] = file_.key_and_value(field);
        if (key == "pkg.torch.onnx.name_scopes") node.scopes = value;
        if (key == "pkg.torch.onnx.class_hierarchy") node.classes = value;
        if (key == "pkg.onnxscript.rewriter.rule_name") node.rewrites = value;
      }
    });
    for (const ByteRange attribute : attributes) read_attribute(attribute, node, depth);
    const bool takes_codes = may_take_codes(node.operation);
    if (!takes_codes && !(wants_all && tells_names(node.operation))) return;
    for (const ProtoField& input : inputs) node.inputs.push_back(file_.text(input));
    file_.charge(sizeof node);
    (takes_codes ? coded_nodes_ : nodes_).push_back(std::move(node));
  }

  // A Constant's tensor is named by its output. Any other node's is named below that.
  void read_attribute(ByteRange message, Node& node, std::uint64_t depth) {
    enum : std::uint32_t {
      kName = 1,
      kInteger = 3,
      kTensor = 5,
      kGraph = 6,
      kTensors = 10,
      kGraphs = 11,
      kSparse = 22,
      kSparses = 23
    };
    ProtoField name{};
    std::optional<std::int64_t> integer;
    const std::size_t before = values_.size();
    // ConstantOfShape has only the number to fill with.
    const bool has_values = node.operation != "ConstantOfShape";
    file_.for_each_field(message, [&](const ProtoField& field) {
      if (field.number == kName) name = field;
      if (field.number == kInteger) integer = static_cast<std::int64_t>(field.value);
      if (field.number == kGraph || field.number == kGraphs)
        pending_.push_back({field.content, depth + 1});
      if (has_values && (field.number == kTensor || field.number == kTensors))
        add(tensors_.dense(field.content));
      if (field.number == kSparse || field.number == kSparses) add(tensors_.sparse(field.content));
    });
    if (integer && may_take_codes(node.operation)) node.integers[file_.text(name)] = *integer;
    const bool is_constant = node.operation == "Constant";
    if (is_constant && values_.size() == before) read_numbers(message, file_.text(name));
    for (std::size_t i = before; i < values_.size(); ++i) {
      file_.charge(node.output.size());
      values_[i].name = is_constant ? node.output : node.output + '.' + file_.text(name);
    }
  }

  // value_float, value_floats, value_int or value_ints.
  void read_numbers(ByteRange message, const std::string& attribute) {
    enum : std::uint32_t { kFloat = 2, kInteger = 3, kFloats = 7, kIntegers = 8, kReference = 21 };
    const bool is_real = attribute.starts_with("value_float");
    bool is_there = is_real || attribute.starts_with("value_int");
    std::string bytes;
    file_.for_each_field(message, [&](const ProtoField& field) {
      std::vector<std::int64_t> integers;
      if (field.number == kReference) is_there = false;  // A function's caller gives it.
      if (field.number == kInteger || field.number == kIntegers)
        file_.append_integers(field, integers);
      if (!is_real) bytes += as_text(std::as_bytes(std::span(integers)));
      if (!is_real || (field.number != kFloat && field.number != kFloats)) return;
      field.has_length ? void(bytes += file_.text(field))
                       : append_little_endian(bytes, static_cast<std::uint32_t>(field.value));
    });
    if (!is_there) return;
    const DType dtype = is_real ? DType::float32 : DType::int64;
    Tensor tensor(dtype, attribute.ends_with('s')
                             ? Shape{static_cast<std::int64_t>(bytes.size() / element_size(dtype))}
                             : Shape{});
    std::copy_n(bytes.data(), std::min(bytes.size(), tensor.nbytes()),
                static_cast<char*>(tensor.data()));
    add({{}, tree_.add(lazy_tensor(TensorView(std::move(tensor))))});
  }

  void add(NamedValue value) {
    file_.charge(sizeof(LazyTensor) / 4);
    if (values_.size() >= tree_.limits.names) fail_limit(kNamesText, "names", tree_.limits.names);
    values_.push_back(std::move(value));
  }

  OpenContext& context_;
  Tree& tree_;
  ProtoFile file_;
  TensorReader tensors_;
  std::deque<Graph> pending_;
  std::vector<NamedValue> values_;
  std::vector<Node> nodes_;        // Those that tell names.
  std::vector<Node> coded_nodes_;  // Those that may take codes.
  std::vector<std::pair<std::string, std::string>> metadata_;
};

}  // namespace
}  // namespace onnx

// A small ir_version, and then a later field of the model.
bool is_onnx(std::string_view head) {
  return head.size() > 2 && head[0] == '\x08' && head[1] > 0 && head[1] < 32 &&
         std::string_view("\x12\x1a\x22\x28\x32\x3a\x42\x72").find(head[2]) !=
             std::string_view::npos;
}

const Value* read_onnx(const Candidate& file, OpenContext& context) {
  onnx::ExternalData unasked;
  return read_onnx_with(file, context, unasked);
}

const Value* read_onnx_with(const Candidate& file, OpenContext& context,
                            onnx::ExternalData& external) {
  onnx::ModelReader reader(file, context);
  if (!reader.read_model())
    fail(ErrorKind::corrupt, "it starts as an ONNX model, but has no graph; is it truncated?");
  const Value* const root = reader.read_graphs();
  external = reader.external();
  return root;
}

}  // namespace statedict::detail
