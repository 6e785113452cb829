#include "kmem/cli/export/html.h"

#include <fmt/core.h>

#include "kmem/cli/export/html_assets.h"
#include "kmem/cli/render/json_writer.h"
#include "kmem/format/text.h"

namespace kmem {
namespace {

// The policy lets only our own style and script run, and lets nothing be fetched. The empty icon
// keeps a browser from asking a web server for one.
constexpr char kHtmlPage[] = R"(<!DOCTYPE html>
<html lang="en">
<head>
<meta charset="utf-8">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; img-src data:; style-src 'sha256-{}'; script-src 'sha256-{}'; base-uri 'none'; form-action 'none'">
<meta name="viewport" content="width=device-width, initial-scale=1">
<link rel="icon" href="data:,">
<title>kmem-report</title>
<style>{}</style>
</head>
<body>
<noscript>This report needs JavaScript. It makes no request.</noscript>
<script type="application/json" id="data">{}</script>
<script type="module">{}</script>
</body>
</html>
)";

// CMake gives a hash in hex, and a policy wants it in base64: three digits make two.
std::string Sha256InBase64(std::string_view hex) {
  constexpr std::string_view kDigits =
      "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789+/";
  const std::string padded = std::string(hex) + "00";
  std::string text;
  for (size_t i = 0; i < padded.size(); i += 3) {
    const auto bits = static_cast<size_t>(ParseHex(padded.substr(i, 3)).value_or(0));
    text += {kDigits[bits >> 6], kDigits[bits & 63]};
  }
  text.back() = '=';
  return text;
}

// Without a "<", no name can end the script element or open a comment in it.
std::string JsonForScriptElement(const Value& data) {
  std::string json;
  AppendJson(json, data);
  std::string safe;
  for (const char c : json) {
    if (c == '<') {
      safe += "\\u003c";
    } else {
      safe += c;
    }
  }
  return safe;
}

}  // namespace

void WriteHtml(const Value& data, Output& output) {
  output.text() +=
      fmt::format(kHtmlPage, Sha256InBase64(kHtmlStyle.sha256), Sha256InBase64(kHtmlScript.sha256),
                  kHtmlStyle.text, JsonForScriptElement(data), kHtmlScript.text);
}

}  // namespace kmem
