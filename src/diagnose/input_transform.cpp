#include "diagnose/input_transform.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>

#include "base/text.h"
#include "diagnose/feeding_mistakes.h"

namespace halfwise {
namespace {

constexpr int64_t kFarthestShift = 3;

/// Any tensor as images of channels-first planes. One that is no image is a single row.
struct Planes {
  int64_t images = 1;
  int64_t colours = 1;
  int64_t height = 1;
  int64_t width = 1;
  std::vector<double> values;

  Planes(const Tensor& tensor, std::optional<int64_t> axis) : width(tensor.size()) {
    const bool last = axis == rank_of(tensor.shape()) - 1;
    values = (last ? in_other_layout(tensor, *axis) : tensor).to_doubles();
    if (!axis) return;
    colours = tensor.shape()[*axis];
    height = tensor.shape().end()[last ? -3 : -2];
    width = tensor.shape().end()[last ? -2 : -1];
    images = tensor.size() / (colours * height * width);
  }

  [[nodiscard]] double at(int64_t image, int64_t colour, int64_t y, int64_t x) const {
    return values[((image * colours + colour) * height + y) * width + x];
  }
};

/// The least-squares line from one variable to another.
struct Line {
  double count = 0, x = 0, y = 0, xx = 0, xy = 0, yy = 0;

  void add(double from, double to) {
    count += 1;
    x += from;
    y += to;
    xx += from * from;
    xy += from * to;
    yy += to * to;
  }
  [[nodiscard]] double variation() const { return yy - y * y / count; }
  [[nodiscard]] double scale() const {
    return xx - x * x / count > 0 ? (xy - x * y / count) / (xx - x * x / count) : 1;
  }
  [[nodiscard]] double offset() const { return (y - scale() * x) / count; }
  [[nodiscard]] double residue() const { return std::max(variation() - scale() * (xy - x * y / count), 0.0); }
};

/// seen(colour, y, x) = line(wanted(order[colour], y - down, x - right)).
struct Fit {
  bool other_layout = false;
  Dims order = {};
  int64_t down = 0;
  int64_t right = 0;
  std::vector<Line> lines = {};
  double unexplained = 1;  // the share of the variation
};

/// Visits the pixels away from the border, where every shift is defined; in a large image, only some of the rows.
template <class Visit>
void for_inner_pixels(const Planes& planes, Visit visit) {
  constexpr int64_t kEnough = 1 << 14;
  const int64_t border = std::min(planes.height, planes.width) > 4 * kFarthestShift ? kFarthestShift + 1 : 0;
  const int64_t step = std::max<int64_t>(planes.images * planes.height * planes.width / kEnough, 1);
  for (int64_t image = 0; image < planes.images; ++image) {
    for (int64_t y = border; y < planes.height - border; y += step) {
      for (int64_t x = border; x < planes.width - border; ++x) visit(image, y, x);
    }
  }
}

void measure(const Planes& seen, const Planes& wanted, Fit& fit) {
  fit.lines.assign(seen.colours, {});
  double residue = 0;
  double variation = 0;
  for (int64_t colour = 0; colour < seen.colours; ++colour) {
    for_inner_pixels(seen, [&](int64_t image, int64_t y, int64_t x) {
      fit.lines[colour].add(wanted.at(image, fit.order[colour], y - fit.down, x - fit.right),
                            seen.at(image, colour, y, x));
    });
    residue += fit.lines[colour].residue();
    variation += fit.lines[colour].variation();
  }
  fit.unexplained = variation > 0 ? residue / variation : 0;
}

/// Tries the plainest transforms first, and takes another only if it is clearly better.
void improve(const Planes& seen, const Planes& wanted, bool other_layout, Fit& best) {
  const int64_t farthest = std::min(seen.height, seen.width) > 4 * kFarthestShift ? kFarthestShift : 0;
  Dims shifts = sequence(-farthest, farthest + 1);
  std::ranges::stable_sort(shifts, {}, [](int64_t shift) { return std::abs(shift); });
  Fit fit{other_layout, sequence(0, seen.colours)};
  do {
    for (const int64_t down : shifts) {
      for (const int64_t right : shifts) {
        fit.down = down;
        fit.right = right;
        measure(seen, wanted, fit);
        if (best.lines.empty() || fit.unexplained < 0.7 * best.unexplained - 1e-9) best = fit;
      }
    }
  } while (std::ranges::next_permutation(fit.order).found);
}

/// How the residue goes with the curvature of the image: positive if `seen` is the smoother.
double smoothing(const Planes& seen, const Planes& wanted, const Fit& fit) {
  Line line;
  for_inner_pixels(seen, [&](int64_t image, int64_t y, int64_t x) {
    const auto near = [&](int64_t dy, int64_t dx) {
      return wanted.at(image, fit.order[0], y - fit.down + dy, x - fit.right + dx) * fit.lines[0].scale();
    };
    line.add(near(1, 0) + near(-1, 0) + near(0, 1) + near(0, -1) - 4 * near(0, 0),
             seen.at(image, 0, y, x) - near(0, 0));
  });
  return line.scale();
}

std::string per_channel(const std::vector<Line>& lines, double (Line::*value)() const) {
  std::vector<std::string> texts;
  texts.reserve(lines.size());
  for (const Line& line : lines) texts.push_back(number((line.*value)()));
  const bool alike = std::ranges::count(texts, texts[0]) == std::ssize(texts);
  return alike ? texts[0] : fmt::format("[{}]", fmt::join(texts, ", "));
}

std::vector<std::string> parts_of(const Fit& fit, bool exact) {
  const double slack = exact ? 0.005 : 0.2;  // a filter changes the contrast a little too
  std::vector<std::string> parts;
  if (fit.other_layout) parts.emplace_back("it is in the other layout (NHWC for NCHW, or NCHW for NHWC)");
  if (!std::ranges::is_sorted(fit.order)) {
    parts.push_back(fmt::format("its channels are in the order {}{}", to_string(fit.order),
                                fit.order == Dims{2, 1, 0} ? " (RGB for BGR, or BGR for RGB)" : ""));
  }
  if (fit.down != 0 || fit.right != 0)
    parts.push_back(fmt::format("it is shifted by {} down and {} right, in pixels", fit.down, fit.right));
  if (std::ranges::any_of(fit.lines, [&](const Line& line) { return std::abs(line.scale() - 1) > slack; })) {
    parts.push_back(fmt::format("it is scaled by {}", per_channel(fit.lines, &Line::scale)));
  }
  if (std::ranges::any_of(fit.lines, [&](const Line& line) {
        return std::abs(line.offset()) > slack * std::sqrt(line.yy / line.count);
      })) {
    parts.push_back(fmt::format("it is offset by {}", per_channel(fit.lines, &Line::offset)));
  }
  return parts;
}

}  // namespace

std::optional<std::string> describe_transform(const Tensor& seen, const Tensor& wanted) {
  if (seen.size() != wanted.size())
    return fmt::format("its shape is {}, not {}", to_string(seen.shape()), to_string(wanted.shape()));
  const Tensor flat = seen.reshaped(wanted.shape());
  const auto equals = [&](const Tensor& other) { return flat.to_doubles() == other.to_doubles(); };
  const bool floats = is_float(wanted.dtype());
  if (equals(wanted) || (floats && (equals(wanted.converted(DType::kF16)) || equals(wanted.converted(DType::kBF16)))))
    return std::nullopt;

  const std::optional<int64_t> axis = colour_axis(wanted.shape());
  const Planes target(wanted, axis);
  std::vector<Planes> layouts = {Planes(flat, axis)};
  if (axis && target.colours > 1) {
    const bool last = axis == rank_of(wanted.shape()) - 1;
    const Dims other = last ? Dims{target.images, target.colours, target.height, target.width}
                            : Dims{target.images, target.height, target.width, target.colours};
    layouts.emplace_back(flat.reshaped(other), last ? 1 : 3);
  }
  Fit fit;
  for (size_t layout = 0; layout < layouts.size(); ++layout) improve(layouts[layout], target, layout > 0, fit);

  constexpr double kExact = 1e-5;
  constexpr double kSamePicture = 0.3;
  if (!(fit.unexplained < kSamePicture))
    return "it holds other data, which no change of layout, order, shift or scale gives";
  std::vector<std::string> parts = parts_of(fit, fit.unexplained < kExact);
  if (fit.unexplained >= kExact && std::min(target.height, target.width) > 4 * kFarthestShift) {
    const bool smoother = smoothing(layouts[fit.other_layout ? 1 : 0], target, fit) > 0;
    parts.push_back(
        fmt::format("its fine detail is {}, as from a different resize filter", smoother ? "smoother" : "sharper"));
  }
  if (parts.empty())
    parts.push_back(fmt::format("its values differ by {}% of their spread", number(100 * std::sqrt(fit.unexplained))));
  return fmt::to_string(fmt::join(parts, "; "));
}

}  // namespace halfwise
