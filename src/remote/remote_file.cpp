#include "remote/remote_file.hpp"

#include <atomic>
#include <condition_variable>
#include <cstring>
#include <map>

#include "base/fail.hpp"
#include "base/text.hpp"
#include "io/sources.hpp"
#include "remote/fetched.hpp"
#include "tensor/shape.hpp"
#include "transfer/parallel.hpp"

namespace statedict::detail {
namespace {

using Range = RemoteSource::Range;

// It has the whole header of most files, and takes less time than the request's own wait.
constexpr std::uint64_t kFirstBytes = 128 << 10;

// What an answer says that its body is.
struct Offer {
  std::uint64_t begin = 0;
  std::optional<std::uint64_t> size;  // Of the whole file.
  std::string version;
  bool is_compressed = false;

  explicit Offer(const HttpResponse& head) {
    const std::string encoding = lower_case(header_of(head.headers, "content-encoding"));
    // Some stores repeat how an object was uploaded, although they send it plain.
    is_compressed = !encoding.empty() && encoding != "identity" && encoding != "aws-chunked";
    if (head.status != 200 && is_compressed)
      fail(ErrorKind::io, "the server compresses ranges, though it was asked not to");
    version = header_of(head.headers, "etag");
    if (version.starts_with("W/")) version.erase(0, 2);
    if (version.empty()) version = header_of(head.headers, "last-modified");
    size = parse_index(header_of(head.headers, "content-length"));
    if (head.status == 200) return;
    const std::string range = header_of(head.headers, "content-range");
    const auto first = range.starts_with("bytes ")
                           ? parse_index(range.substr(6, range.find('-') - 6))
                           : std::nullopt;
    size = parse_index(range.substr(range.rfind('/') + 1));
    if (!first || !size)
      fail(ErrorKind::io, "the server answers with the range '{}'", printable(range, 80));
    begin = *first;
  }
};

class RemoteFile final : public RemoteSource {
 public:
  RemoteFile(std::shared_ptr<Session> session, const Url& url, std::string name)
      : session_(std::move(session)), url_(url), name_(std::move(name)), location_(url) {}

  // Returns the last reply, which is a refusal unless `is_open`.
  Reply open() {
    std::uint64_t done = 0;
    Reply reply = download({0, kFirstBytes}, [&](std::uint64_t bytes) {
      done += bytes;
      session_->report(done, std::max(done + 1, size_));
    });
    if (is_open_ && version_.empty() && !lacking({0, size_}).empty())
      session_->add_note(
          "the server gives no ETag or date, so a file that is replaced by one of the same size "
          "would go unnoticed");
    return reply;
  }

  void ask_at(Url url) {
    if (location_.has_origin_of(url_)) location_ = url;
    url_ = std::move(url);
  }

  [[nodiscard]] bool is_open() const { return is_open_ && !has_no_size_; }
  [[nodiscard]] const std::string& name() const override { return name_; }
  [[nodiscard]] std::uint64_t size() const override { return size_; }
  [[nodiscard]] unsigned connections() const override { return session_->connections(); }

  void read(std::uint64_t offset, std::span<std::byte> out) const override {
    check_range(*this, offset, out.size());
    const Pulse pulse = [outer = pulse_of_thread](std::uint64_t) {
      if (outer != nullptr) (*outer)(0);
    };
    const auto pass = [&](Range range, std::byte* memory) {
      Landing landing{range, memory};
      const Reply reply = download(range, pulse, &landing);
      expect_landed(reply, landing.range.first < range.second);
    };
    while (!out.empty()) {
      std::uint64_t until = offset + out.size();
      std::size_t count = passing_.read(offset, out, 2 * std::size_t{connections()}, pass, until);
      if (count == 0) {
        const std::vector<Range> gaps = lacking({offset, until});
        if (!gaps.empty()) fetch_ahead({gaps.front().first, gaps.back().second});
        kept_.read(offset, out.first(count = until - offset));
      }
      offset += count;
      out = out.subspan(count);
    }
  }

  [[nodiscard]] std::vector<Range> lacking(Range range) const override {
    return kept_.gaps_in({range.first, std::min(range.second, size_)});
  }

  [[nodiscard]] bool pass_through(Range range) const override { return passing_.expect(range); }
  void forget(Range range) const override { passing_.forget(range); }

  void fetch(Range range, const Pulse& pulse) const override {
    while (const std::optional<Range> part = claim(range, pulse)) {
      const auto release = [this](const Range* own) {
        const std::lock_guard lock(mutex_);
        claimed_.erase(own->first);
        changed_.notify_all();
      };
      const std::unique_ptr<const Range, decltype(release)> guard(&*part, release);
      const Reply reply = download(*part, pulse);
      expect_landed(reply, !lacking(*part).empty());
    }
  }

 private:
  // Memory that takes a range's bytes, which are then not kept.
  struct Landing {
    Range range;  // What it still lacks.
    std::byte* next;

    void take(std::uint64_t offset, std::string_view bytes) {
      if (offset > range.first || offset + bytes.size() <= range.first) return;
      bytes = bytes.substr(range.first - offset, range.second - range.first);
      std::memcpy(next, bytes.data(), bytes.size());
      next += bytes.size();
      range.first += bytes.size();
    }
  };

  void expect_landed(const Reply& reply, bool lacks_bytes) const {
    if (!lacks_bytes) return;
    if (reply.status == 404 || reply.status == 416) fail_replaced();
    session_->refuse(reply);
  }

  [[noreturn]] static void fail_replaced() {
    fail(ErrorKind::io,
         "the file was replaced or removed on the server after it was opened; open it again");
  }

  // A reader that goes on from where it was gets twice as much each time, on more connections.
  void fetch_ahead(Range range) const {
    constexpr std::uint64_t kLeast = 32 << 10;
    constexpr std::uint64_t kPerConnection = 4 << 20;
    {
      const std::lock_guard lock(mutex_);
      const bool goes_on = range.first >= ahead_.second && range.first - ahead_.second < kLeast;
      const std::uint64_t wanted =
          goes_on ? std::min(2 * (ahead_.second - ahead_.first), connections() * kPerConnection)
                  : kLeast;
      range.second = std::min(std::max(range.second, range.first + wanted), size_);
      // A zip archive is read from its end backwards.
      if (range.second == size_)
        range.first = std::min(range.first, size_ - std::min(size_, kFirstBytes));
      ahead_ = range;
    }
    const std::uint64_t parts = (range.second - range.first - 1) / kPerConnection + 1;
    run_parallel(parts, std::min<std::uint64_t>(parts, connections()),
                 [&](unsigned, std::size_t part) {
                   const std::uint64_t begin = range.first + part * kPerConnection;
                   fetch({begin, std::min(begin + kPerConnection, range.second)},
                         [&](std::uint64_t) { session_->report(begin, size_); });
                 });
  }

  // The next part of `range` that nobody has, or is fetching. Nullopt once all of it is here.
  std::optional<Range> claim(Range range, const Pulse& pulse) const {
    for (;; pulse(0)) {
      std::unique_lock lock(mutex_);
      const std::vector<Range> gaps = lacking(range);
      if (gaps.empty()) return std::nullopt;
      const auto later = claimed_.upper_bound(gaps[0].first);
      if (later == claimed_.begin() || std::prev(later)->second <= gaps[0].first) {
        return *claimed_
                    .emplace(
                        gaps[0].first,
                        std::min(gaps[0].second, later != claimed_.end() ? later->first : size_))
                    .first;
      }
      changed_.wait_for(lock, std::chrono::milliseconds(100));
    }
  }

  // A proxy may answer 200 with a page of its own, so a later 200 must show that it is the file.
  [[nodiscard]] bool may_be_a_page(const Offer& offer, int status) const {
    if (!is_open_ || status != 200) return false;
    if (ignores_ranges_) return !has_no_size_ && !offer.size && offer.version.empty();
    return offer.is_compressed || offer.size != size_ || version_.empty() ||
           offer.version != version_;
  }

  // The first offer says what the file is, and the others must agree.
  void accept(const Offer& offer, int status) const {
    if (is_open_) {
      if (offer.size.value_or(size_) != size_ ||
          (!offer.version.empty() && !version_.empty() && offer.version != version_))
        fail_replaced();
      if (offer.version.empty() && !version_.empty() && !ignores_ranges_) {
        fail(ErrorKind::io,
             "the server's answer lacks the ETag or date that the first one had, so it may be of "
             "another version of the file; open it again");
      }
      return;
    }
    has_no_size_ = !offer.size;
    size_ = offer.size.value_or(session_->limits().expanded_bytes);
    version_ = offer.version;
    constexpr std::uint64_t kMostBytes = std::uint64_t{1} << 44;  // The longest file of ext4.
    if (size_ > kMostBytes)
      fail(ErrorKind::limit, "the server says that it has {}, which no file can hold",
           size_text(size_));
    is_open_ = true;
    ignores_ranges_ = status == 200;
  }

  void keep(std::uint64_t offset, std::string_view bytes, Landing* landing) const {
    if (has_no_size_ && !fits_within(offset, bytes.size(), size_))
      fail_limit("a download of unknown size", "expanded_bytes", size_);
    if (!fits_within(offset, bytes.size(), size_))
      fail(ErrorKind::io, "the server sends more than the file's {} bytes", size_);
    landing != nullptr ? landing->take(offset, bytes)
                       : kept_.add(offset, std::as_bytes(std::span(bytes)));
  }

  // One request. `at` tells where its body has got to.
  Reply request(const Url& url, Range range, const Pulse& pulse, std::uint64_t& at,
                Landing* landing) const {
    const bool was_open = is_open_;
    bool has_begun = false;
    Call call{.url = url,
              .headers = {{"range", fmt::format("bytes={}-{}", range.first, range.second - 1)}},
              .pulse = pulse};
    call.receive = [&](const HttpResponse& head, std::string_view bytes) {
      if (!has_begun) {
        const Offer offer(head);
        if (may_be_a_page(offer, head.status)) return false;
        accept(offer, head.status);
        if (offer.begin > range.first)
          fail(ErrorKind::io, "the server answers with another range than was asked for");
        at = offer.begin;
        has_begun = true;
      }
      keep(at, bytes, landing);
      at += bytes.size();
      pulse(bytes.size());
      return ignores_ranges_ || at <= range.second;
    };
    Reply reply = session_->send_once(call);
    const bool gave_nothing = reply.is_good() && reply.status == 200 && !has_begun;
    if (gave_nothing && was_open) {
      reply.failure = Reply::Failure::passing;
      reply.failure_text = "the server answers with something else than the file that was opened";
    }
    if ((gave_nothing || reply.status == 416) && !is_open_) is_open_ = true;  // It is empty.
    if (has_no_size_ && reply.is_good()) size_ = at;
    if (reply.is_good()) has_no_size_ = false;
    return reply;
  }

  // One thread asks, without a range, for a signed URL that serves every range.
  Url next_location(const Pulse& pulse) const {
    const std::lock_guard resolving(resolving_mutex_);
    std::unique_lock lock(mutex_);
    if (!std::exchange(must_resolve_, false)) return location_;
    lock.unlock();
    const Reply reply =
        session_->send({.url = url_, .method = "HEAD", .pulse = pulse, .stays_on_host = true});
    const std::string target = header_of(reply.headers, "location");
    lock.lock();
    if (reply.status / 100 == 3 && !target.empty()) location_ = reply.url.follow(target);
    return location_;
  }

  // Resumes after faults. Returns once it has the range, or the server refuses.
  Reply download(Range range, const Pulse& pulse, Landing* landing = nullptr) const {
    constexpr std::uint64_t kProgress = 256 << 10;  // So that a trickle does not go on for ever.
    for (Session::Retries retries(*session_, pulse);;) {
      const Url url = next_location(pulse);
      std::uint64_t at = range.first;
      Reply reply = request(url, range, pulse, at, landing);
      if (ignores_ranges_) range.second = size_;
      const std::vector<Range> gaps =
          landing != nullptr ? RangeSet().gaps_in(landing->range) : lacking(range);
      const bool is_done = is_open_ && gaps.empty() && !has_no_size_;
      // A signed URL is used until it expires, and the file is then resolved again.
      const bool may_be_signed = url.text() != url_.text() || !reply.url.has_origin_of(url_);
      const bool has_expired = may_be_signed && reply.status / 100 == 4 && reply.status != 416;
      if (reply.is_good() || has_expired) {
        const std::lock_guard lock(mutex_);
        const bool is_for_one_range = session_->service().signs_ranges() &&
                                      url.has_origin_of(url_) && !reply.url.has_origin_of(url_);
        const bool is_current = location_.text() == url.text();
        if (is_current) location_ = has_expired || is_for_one_range ? url_ : reply.url;
        if (is_current && (has_expired || is_for_one_range))
          must_resolve_ = session_->service().signs_ranges();
      }
      if (is_done && ignores_ranges_ && size_ > kFirstBytes)
        session_->add_note("the server ignores ranges, so whole files were downloaded");
      const bool is_stale = has_expired && (is_open_ || reply.status == 403);
      if (is_done || (!reply.is_good() && !is_stale && !session_->is_passing(reply))) return reply;
      if (reply.is_good()) {
        reply.failure = Reply::Failure::passing;
        reply.failure_text = "the server's answers are too short";
      }
      const std::uint64_t next = is_open_ && !gaps.empty() ? gaps[0].first : range.first;
      const bool has_moved_on = next - std::exchange(range.first, next) >= kProgress;
      has_moved_on ? retries.forgive() : retries.after(reply);
    }
  }

  std::shared_ptr<Session> session_;
  Url url_;
  std::string name_;

  // Only opening changes these.
  mutable bool is_open_ = false;
  mutable bool ignores_ranges_ = false;
  mutable std::atomic<bool> has_no_size_ = false;
  mutable std::uint64_t size_ = 0;
  mutable std::string version_;

  mutable std::mutex resolving_mutex_;  // It is taken before the next.
  mutable std::mutex mutex_;
  mutable std::condition_variable changed_;
  mutable Url location_;
  mutable bool must_resolve_ = false;
  mutable KeptBytes kept_{session_->pile()};
  mutable PassingBytes passing_;
  mutable std::map<std::uint64_t, std::uint64_t> claimed_;  // The ranges that are being fetched.
  mutable Range ahead_ = {0, kFirstBytes};
};

}  // namespace

OpenedFile open_remote_file(const std::shared_ptr<Session>& session, const Url& url,
                            std::string name, const std::function<Url(const Reply&)>& lasting_url) {
  auto file = std::make_shared<RemoteFile>(session, url, std::move(name));
  Reply reply = file->open();
  if (lasting_url) file->ask_at(lasting_url(reply));
  return {file->is_open() ? std::move(file) : nullptr, std::move(reply)};
}

}  // namespace statedict::detail
