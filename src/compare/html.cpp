// Comparisons and traces as one page. Whatever came from a file is escaped, and the page's policy
// lets it fetch nothing.
#include <fmt/core.h>

#include <algorithm>
#include <cmath>
#include <map>
#include <numeric>

#include "base/text.hpp"
#include "compare/compare.hpp"
#include "statedict/trace.hpp"

namespace statedict {
namespace {

constexpr std::string_view kPageHead = R"html(<!doctype html>
<html lang="en"><meta charset="utf-8"><title>statedict report</title>
<meta name="viewport" content="width=device-width">
<meta http-equiv="Content-Security-Policy"
  content="default-src 'none'; style-src 'unsafe-inline'; script-src 'unsafe-inline'">
<style>
body { font: 14px system-ui, sans-serif; margin: 24px auto; max-width: 1100px; color: #222; }
pre { white-space: pre-wrap; margin: 0; font-size: 12px; }
body > pre { background: #f5f5f2; padding: 12px; font-size: 13px; }
svg { width: 100%; margin: 16px 0; } svg text { font-size: 11px; fill: #666; }
svg line { stroke: #e2e2e2; } circle { fill: #2a78b5; } circle.bad { fill: #c8371e; }
table { border-collapse: collapse; width: 100%; margin-top: 8px; }
th { cursor: pointer; text-align: left; border-bottom: 2px solid #999; }
td { vertical-align: top; border-bottom: 1px solid #e2e2e2; } td, th { padding: 4px 8px; }
td:nth-child(2) { overflow-wrap: anywhere; min-width: 240px; }
td:nth-child(3) { white-space: nowrap; } tr.bad td:nth-child(3) { color: #c8371e; }
canvas { width: 240px; height: 80px; image-rendering: pixelated; border: 1px solid #bbb; }
</style>
)html";

constexpr std::string_view kPageScript = R"html(<script>
const body = document.querySelector("tbody"), rows = [...body.rows];
const [search, onlyBad] = document.querySelectorAll("input");
search.oninput = onlyBad.onchange = () => rows.forEach(row => row.hidden =
  !row.cells[1].textContent.includes(search.value) || (onlyBad.checked && !row.className));
document.querySelectorAll("th").forEach((head, column) => head.onclick = () => {
  const sign = head.sign = -(head.sign || (column == 2 ? 1 : -1));
  const key = row => row.cells[column].textContent, number = row => +key(row).replace("inf", "1e999");
  body.append(...rows.sort((a, b) => sign * (column == 0 || column == 2
    ? (number(a) > number(b)) - (number(a) < number(b)) : key(a).localeCompare(key(b)))));
});
for (const canvas of document.querySelectorAll("canvas")) {
  const lines = canvas.dataset.map.split(" "), pen = canvas.getContext("2d");
  [canvas.width, canvas.height] = [lines[0].length, lines.length];
  lines.forEach((line, y) => [...line].forEach((level, x) => {
    pen.fillStyle = `hsl(${45 - 4 * level} 85% ${level == 0 ? 100 : 92 - 6 * level}%)`;
    pen.fillRect(x, y, 1, 1);
  }));
}
</script></html>
)html";

struct PageRow {
  std::string name;  // Already printable.
  const Difference* difference;

  [[nodiscard]] bool is_bad() const { return difference->kind != Difference::Kind::none; }
};

std::string html_escaped(std::string_view text) {
  std::string out;
  for (const char letter : text) {
    const bool is_markup = std::string_view("<>&\"'").find(letter) != std::string_view::npos;
    out += is_markup ? fmt::format("&#{};", static_cast<int>(letter)) : std::string(1, letter);
  }
  return out;
}

// Where there are more rows than points, each point is the worst of a few.
std::string error_chart(const std::vector<PageRow>& rows) {
  constexpr std::size_t kMostPoints = 500;
  const auto height_of = [](double error) {
    return 10 + 18 * (1 - std::clamp(error > 0 ? std::log10(error) : -9, -9.0, 1.0));
  };
  std::string svg = R"(<svg viewBox="0 0 1100 220" role="img" aria-label="Error against depth">)";
  for (int decade = 0; decade >= -8; decade -= 2) {
    svg += fmt::format(
        R"(<line x1="45" x2="1100" y1="{0}" y2="{0}"/><text y="{0}" dy="4">1e{1}</text>)",
        height_of(std::pow(10, decade)), decade);
  }
  const std::size_t step = (rows.size() + kMostPoints - 1) / kMostPoints;
  for (std::size_t first = 0; first < rows.size(); first += step) {
    const PageRow& row = *std::ranges::max_element(
        std::span(rows).subspan(first, std::min(step, rows.size() - first)), {},
        [](const PageRow& one) { return std::pair(one.is_bad(), one.difference->error); });
    svg += fmt::format(R"(<circle cx="{}" cy="{:.1f}" r="3" class="{}"><title>{}</title></circle>)",
                       55 + 1035 * first / std::max<std::size_t>(rows.size() - 1, 1),
                       height_of(row.difference->error), row.is_bad() ? "bad" : "",
                       html_escaped(detail::printable(row.name, 120)));
  }
  return svg +
         R"(<text x="55" y="214">The norm of each error over that of the expected tensor, from the first to the last. Red is not close.</text></svg>)";
}

std::string table_row(const PageRow& row, std::size_t position) {
  const Difference& difference = *row.difference;
  std::string map;
  for (const std::string& line : difference.heat_map) map += (map.empty() ? "" : " ") + line;
  if (!map.empty()) map = fmt::format(R"(<canvas data-map="{}"></canvas>)", html_escaped(map));
  return fmt::format(
      "<tr{}><td>{}<td>{}<td>{:.1e}<td><pre>{}</pre><td>{}\n", row.is_bad() ? " class=\"bad\"" : "",
      position, html_escaped(row.name), difference.error,
      html_escaped(row.is_bad() ? detail::difference_text(difference) : difference.expected), map);
}

std::string page(std::string_view verdict, const std::vector<PageRow>& rows) {
  constexpr std::size_t kMostTableBytes = 4'000'000;
  // If not all fit, the bad ones come first, and of each kind the earliest.
  std::vector<std::size_t> order(rows.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::stable_partition(order, [&](std::size_t i) { return rows[i].is_bad(); });
  std::map<std::size_t, std::string> shown;
  std::size_t bytes = 0;
  for (const std::size_t i : order) {
    std::string row = table_row(rows[i], i);
    if ((bytes += row.size()) > kMostTableBytes) break;
    shown.emplace(i, std::move(row));
  }
  std::string html = fmt::format("{}<pre>{}</pre>\n{}\n", kPageHead,
                                 html_escaped(verdict.substr(0, 10'000)), error_chart(rows));
  html += R"(<input type="search" placeholder="Filter by name" aria-label="Filter by name">
<label><input type="checkbox"> only what differs</label>
<table><thead><tr><th>#<th>Name<th>Error<th>Details<th>Where (the last axis runs across)<tbody>
)";
  for (const auto& [position, row] : shown) html += row;
  html += "</table>\n";
  if (shown.size() < rows.size())
    html += fmt::format("<p>{} more are left out.</p>\n", rows.size() - shown.size());
  return html.append(kPageScript);
}

}  // namespace

std::string Comparison::html() const {
  std::vector<PageRow> rows;
  rows.reserve(values.size());
  for (const Difference& value : values) rows.push_back({detail::printable(value.name), &value});
  return page(text(1), rows);
}

std::string TraceReport::html() const {
  std::vector<PageRow> rows;
  rows.reserve(checks.size());
  for (const Check& check : checks)
    rows.push_back({detail::layer_text(check.layer), &check.difference});
  const std::string all = text();
  return page(all.substr(0, all.find("\n\n")), rows);
}

}  // namespace statedict
