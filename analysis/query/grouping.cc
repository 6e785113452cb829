#include "kmem/analysis/query/grouping.h"

#include <fmt/core.h>

#include <algorithm>
#include <utility>

#include "kmem/analysis/query/columns.h"

namespace kmem {
namespace {

Value KeyPartLabel(const Dimension& dimension, const KeyPart& part, bool for_slab) {
  if (dimension.keys.name == nullptr && !for_slab) return part.number;
  std::string label = part.name.value_or("unknown");
  if (dimension.keys.name == nullptr && part.number) label = std::to_string(*part.number);
  if (part.module) label += fmt::format(" [{}]", *part.module);
  if (dimension.details.task && part.number) label += fmt::format(" ({})", *part.number);
  return for_slab ? label + " (for slab)" : label;
}

}  // namespace

Grouping::Grouping(Dimensions by, Kind kind, const Catalog& catalog, const Target& target)
    : by_(std::move(by)),
      kinds_(kind),
      only_kind_(kind),
      catalog_(&catalog),
      target_(&target),
      naming_(std::make_shared<Naming>(catalog)) {
  if (InfoOf(kind).in_page_frames) {
    std::replace(by_.begin(), by_.end(), FindDimension("cache"), FindDimension("order"));
  }
  ChooseColumns();
}

Grouping Grouping::OfRows(Dimensions by, KindSet kinds, const Catalog& catalog,
                          const Target& target) {
  const Dimension* kind = FindDimension("kind");
  if (std::find(by.begin(), by.end(), kind) == by.end()) by.insert(by.begin(), kind);
  Grouping grouping(std::move(by), Kind::kSlab, catalog, target);
  grouping.kinds_ = kinds;
  grouping.only_kind_.reset();
  return grouping;
}

std::vector<Grouping> Grouping::OfTables(const Dimensions& by, KindSet kinds,
                                         const Catalog& catalog, const Target& target) {
  if (by.size() > 1) return {OfRows(by, kinds, catalog, target)};
  std::vector<Grouping> groupings;
  for (const Kind kind : kinds.List()) groupings.emplace_back(by, kind, catalog, target);
  return groupings;
}

Grouping Grouping::For(const Catalog& catalog, const Target& target,
                       std::shared_ptr<Naming> naming) const {
  Grouping copy = *this;
  copy.catalog_ = &catalog;
  copy.target_ = &target;
  copy.naming_ = std::move(naming);
  return copy;
}

Grouping Grouping::WithoutBacking() const {
  Grouping copy = *this;
  copy.keeps_backing_ = false;
  return copy;
}

std::optional<size_t> Grouping::Position(std::string_view dimension) const {
  for (size_t i = 0; i < by_.size(); ++i) {
    if (by_[i]->name == dimension) return i;
  }
  return std::nullopt;
}

std::string Grouping::Names() const {
  std::string names;
  for (size_t i = 0; i < by_.size(); ++i) {
    if (i != 0) names += i + 1 == by_.size() ? " and " : ", ";
    names += by_[i]->name;
  }
  return names;
}

RowKey Grouping::KeyOf(const Origin& origin, const EntryKey& entry) const {
  RowKey key{.kind = origin.kind, .for_slab = keeps_backing_ && origin.for_slab};
  key.parts.reserve(by_.size());
  const Subject subject{{origin, *catalog_, *target_}, entry, *naming_};
  for (const Dimension* dimension : by_) key.parts.push_back(dimension->key(subject));
  return key;
}

// Several dimensions may spell one key, as `site` and `module` do. The one of that name has it.
void Grouping::ChooseColumns() {
  using Member = KeyColumn::Member;
  for (size_t part = 0; part < by_.size(); ++part) {
    const Dimension::Keys& keys = by_[part]->keys;
    for (const KeyColumn& column :
         {KeyColumn{keys.name, part, Member::kName}, KeyColumn{keys.module, part, Member::kModule},
          KeyColumn{keys.number, part, Member::kNumber}}) {
      if (column.key == nullptr) continue;
      const std::string_view key = column.key;
      const bool taken = std::any_of(columns_.begin(), columns_.end(),
                                     [key](const KeyColumn& other) { return other.key == key; });
      if (!taken && Position(key).value_or(part) == part) columns_.push_back(column);
    }
  }
}

bool Grouping::ShowsBacking() const {
  return keeps_backing_ && kinds_.Has(*InfoOf(Kind::kSlab).backed_by);
}

void Grouping::AddColumns(std::vector<Column>& columns) const {
  for (const KeyColumn& column : columns_) columns.push_back({column.key, ""});
  if (ShowsBacking()) columns.push_back({"for_slab", ""});
  for (const Dimension* dimension : by_) columns.push_back({"", dimension->title});
}

void Grouping::AddCells(TableRow& row, const RowKey& key) const {
  for (const KeyColumn& column : columns_) {
    const KeyPart& part = key.parts[column.part];
    if (column.member != KeyColumn::Member::kNumber) {
      row.emplace_back(column.member == KeyColumn::Member::kName ? part.name : part.module);
    } else if (by_[column.part]->details.stack) {
      Value::List frames;
      for (const Site* frame : naming_->Frames(*part.number))
        frames.emplace_back(FrameObject(*frame));
      row.emplace_back(std::move(frames));
    } else {
      row.emplace_back(part.number);
    }
  }
  if (ShowsBacking()) row.emplace_back(key.for_slab);
  for (size_t i = 0; i < by_.size(); ++i) {
    row.push_back(KeyPartLabel(*by_[i], key.parts[i], key.for_slab && i == 0));
  }
}

Table Grouping::StacksTable(std::span<const RowKey> keys) const {
  const std::optional<size_t> part = Position("stack");
  if (!part || keys.empty()) return {};
  Table table{.title = "The stacks of the first rows",
              .columns = {{"", "Row"}, {"", "Frames, innermost first"}},
              .is_whole = true};
  for (size_t i = 0; i < keys.size(); ++i) {
    std::string number = fmt::format("#{}", i + 1);
    const std::vector<const Site*> frames = naming_->Frames(*keys[i].parts[*part].number);
    if (frames.empty()) table.rows.push_back({number, "no stack was recorded"});
    for (const Site* frame : frames) {
      table.rows.push_back({std::exchange(number, ""), SiteLabel(*frame)});
    }
  }
  return table;
}

}  // namespace kmem
