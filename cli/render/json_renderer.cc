#include "kmem/cli/render/json_renderer.h"

#include <algorithm>

#include "kmem/cli/render/escape.h"
#include "kmem/cli/render/json_writer.h"
#include "kmem/format/text.h"

namespace kmem {
namespace {

// A value, a table's rows, or else an object. It only points into the report.
struct DocumentNode {
  std::string_view key;
  const Value* value = nullptr;
  const Table* table = nullptr;
  std::vector<DocumentNode> members;

  DocumentNode& Member(std::string_view name) {
    const auto found = std::find_if(members.begin(), members.end(),
                                    [name](const DocumentNode& node) { return node.key == name; });
    return found != members.end() ? *found : members.emplace_back(DocumentNode{.key = name});
  }
};

void PlaceInDocument(const Table& table, DocumentNode& root) {
  DocumentNode* node = &root;
  if (table.path != ".") {
    for (const std::string_view name : Split(table.path, '.')) node = &node->Member(name);
  }
  if (table.form == Table::Form::kRows) {
    node->table = &table;
    return;
  }
  for (size_t i = 0; i < table.columns.size(); ++i) {
    const std::string& key = table.columns[i].key;
    if (!key.empty()) node->Member(key).value = &table.rows.at(0).at(i);
  }
}

// Prints each of `items` on a line of its own, between the two `brackets`.
template <typename Item, typename Print>
void PrintJsonLines(const std::vector<Item>& items, std::string_view brackets, size_t indent,
                    Output& output, Print print) {
  std::string& text = output.text();
  text += brackets.front();
  for (const Item& item : items) {
    text.append(&item == items.data() ? "\n" : ",\n").append(indent + 2, ' ');
    print(item);
    output.FlushIfFull();
  }
  if (!items.empty()) text.append("\n").append(indent, ' ');
  text += brackets.back();
}

void PrintJsonRows(const Table& table, size_t indent, Output& output) {
  std::string& text = output.text();
  const char* separator = "[\n";
  table.ForEachRow([&](const TableRow& row) {
    text.append(std::exchange(separator, ",\n")).append(indent + 2, ' ');
    AppendJsonRow(text, table, row);
    output.FlushIfFull();
    return !output.closed();
  });
  text += table.size() == 0 ? "[]" : "\n" + std::string(indent, ' ') + "]";
}

void PrintDocumentNode(const DocumentNode& node, size_t indent, Output& output) {
  std::string& text = output.text();
  const Value::List* list = node.value ? std::get_if<Value::List>(&node.value->data) : nullptr;
  if (list && !list->empty() && std::holds_alternative<Value::Object>(list->front().data)) {
    PrintJsonLines(*list, "[]", indent, output, [&](const Value& item) { AppendJson(text, item); });
  } else if (node.value) {
    AppendJson(text, *node.value);
  } else if (node.table) {
    PrintJsonRows(*node.table, indent, output);
  } else {
    PrintJsonLines(node.members, "{}", indent, output, [&](const DocumentNode& member) {
      AppendJsonString(text, member.key);
      text += ": ";
      PrintDocumentNode(member, indent + 2, output);
    });
  }
}

Value ValueOfDocumentNode(const DocumentNode& node) {
  if (node.value) return *node.value;
  if (node.table) return RowList(*node.table);
  Value::Object members;
  for (const DocumentNode& member : node.members) {
    members.emplace_back(member.key, ValueOfDocumentNode(member));
  }
  return members;
}

DocumentNode MakeDocument(const Report& report, const Value& notices) {
  DocumentNode root;
  for (const Table& table : report.tables) {
    if (!table.path.empty()) PlaceInDocument(table, root);
  }
  root.Member("notices").value = &notices;
  return root;
}

}  // namespace

void RenderJson(const Report& report, Output& output) {
  const Value notices = NoticeList(report.notices);
  PrintDocumentNode(MakeDocument(report, notices), 0, output);
  output.text() += '\n';
}

void RenderJsonLine(const Report& report, Output& output) {
  const Value notices = NoticeList(report.notices);
  AppendJson(output.text(), ValueOfDocumentNode(MakeDocument(report, notices)));
  output.text() += '\n';
}

}  // namespace kmem
