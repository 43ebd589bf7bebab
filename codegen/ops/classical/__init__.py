"""The layers of classical machine learning: decision trees and support vector machines."""
